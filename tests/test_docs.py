"""The manual's Python examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from helpers import ROOT, results

from placesvgg_caffe.data.synthetic import SCENES

PAGES = [ROOT / "README.md", ROOT / "data_prep/README.md", *sorted(ROOT.glob("docs/*.md"))]
FOR_CONTRIBUTORS = ROOT / "docs/architecture.md"


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


def test_the_demo_says_that_it_is_synthetic_and_the_examples_run_on_it(cli, monkeypatch):
    monkeypatch.setattr("placesvgg_caffe.cli.demo._STRETCH", 0.002)
    assert "synthetic validation images" in cli("demo")
    assert results("runs/demo")["vgg16"]["images"] == 40 * len(SCENES)
    assert "synthetic drawings" in Path("runs/demo/report.html").read_text()
    manual = (ROOT / "docs/models.md").read_text()
    for command in re.findall(r"^    placesvgg (.*\$MODEL.*)", manual, re.M):
        cli(*shlex.split(command.replace("$MODEL", "--model runs/demo/models/vgg16")))
    pages = [page for page in PAGES if examples(page) and page != FOR_CONTRIBUTORS]
    assert len(pages) >= 2
    for page in pages:
        exec(compile("\n".join(examples(page)), page, "exec"), {})


def test_the_contributors_examples_run_where_they_belong():
    from placesvgg_caffe.engines.torch.layers import activations as modules
    from placesvgg_caffe.net.layers import activations as records

    record, module, setting = examples(FOR_CONTRIBUTORS)
    for example, home, name in ((record, records, "_prelu"), (module, modules, "PReLU")):
        names = dict(vars(home))
        exec(example, names)
        assert names[name] is not getattr(home, name) and name in vars(home)
    exec(setting, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for file, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if section:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert section in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
