"""Results belong to the weights beside them."""

import base64
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    RUN,
    RUN_11,
    class_folders,
    edit,
    evaluation,
    model_of,
    picture,
    results,
    save_picture,
)

from placesvgg_caffe import read_weights
from placesvgg_caffe.jobs.report.logs import curves_of_run
from placesvgg_caffe.jobs.run.index import read_run
from placesvgg_caffe.model.provenance import blob_digest

pytestmark = pytest.mark.usefixtures("photos")
SOLVER = "run/solvers/vgg11.prototxt"
FIGURES = ("images", "top1", "top5", "centre_top1", "centre_top5")


def page(folder="run"):
    return Path(folder, "report.html").read_text()


def curves():
    return curves_of_run(read_run(Path("run")))


def test_training_by_hand_takes_the_figures_down(cli):
    cli(*RUN, "--depth", 11, 13)
    first = results()
    edit(SOLVER, "base_lr: 0.01", "base_lr: 0.0001")
    cli("train", "--solver", SOLVER)
    assert results() == {"vgg13": first["vgg13"]}
    assert "<td>vgg11</td>" not in page() and "<td>vgg13</td>" in page()
    assert curves()["vgg11"].rate[0] == 0.0001
    weights = Path("run/models/vgg11/weights.caffemodel")
    assert weights.samefile("run/snapshots/vgg11/vgg11_iter_9.caffemodel")
    assert not weights.is_symlink()


def test_an_interrupted_retraining_shows_no_figure_of_the_earlier_weights(cli, updates):
    cli(*RUN_11)
    edit(SOLVER, "base_lr: 0.01", "base_lr: 0.0001")
    updates.stop_at = updates.count + 3
    cli(*RUN_11, status=130)
    assert results() == {} and 'id="ours"' not in page()
    assert {name: curve.rate for name, curve in curves().items()} == {
        "vgg11 (unfinished)": dict.fromkeys(range(4), 0.0001)
    }


def test_curves_end_at_the_weights_that_were_measured(cli):
    cli(*RUN_11)
    edit(SOLVER, "max_iter: 9", "max_iter: 14")
    cli("train", "--solver", SOLVER, "--snapshot", "run/snapshots/vgg11/vgg11_iter_9.solverstate")
    assert results()["vgg11"]["iteration"] == 9 == max(curves()["vgg11"].loss)
    shutil.copyfile("run/snapshots/vgg11/vgg11_iter_4.caffemodel", model_of()[-1])
    cli("report", "run")
    assert results() == {} and max(curves()["vgg11"].loss) == 4


def test_a_rerun_on_other_data_drops_the_models_that_it_did_not_train(cli):
    cli(*RUN, "--depth", 11, 13)
    cli(*RUN_11, "--data", class_folders(Path("others"), each=5, seed=1))
    assert list(results()) == list(curves()) == ["vgg11"] and "vgg13" not in page()


def test_a_repacked_validation_set_shows_no_mistakes_of_the_earlier_one(cli):
    cli(*RUN_11)
    class_folders(Path("others"), each=1, seed=1)
    cli("pack", "others", "run/data/val_lmdb", "--size", 72, "--overwrite")
    assert results() == {} and "image/jpeg" not in page()
    cli(*RUN_11)
    assert results()["vgg11"]["images"] == 3


def test_rows_stay_for_as_long_as_they_hold(cli):
    for split, seed in (("train", 1), ("test", 2)):
        class_folders(Path("other", split), ["sea", "sky"], each=3, seed=seed)
    cli(*RUN, "--depth", 11, 13, "--transfer", "other")
    first = results()
    Path("photos").rename("renamed")
    assert "Running" not in cli(*RUN_11, "--data", "renamed")
    assert results() == first and "<th>other</th>" in page()
    cli(*RUN_11, "--data", "renamed", "--precision", "fp32", "--stretch", 0.001)
    assert not Path("run/results/vgg11/transfer_other.json").exists()
    cli(*RUN_11, "--data", "renamed")
    assert results() == first and Path("run/results/vgg11/transfer_other.json").exists()
    save_picture(Path("other/test/sea/new.png"), picture(0))
    shutil.rmtree("run/data")
    cli("report", "run")
    assert results() == {name: entry | {"transfer": {}} for name, entry in first.items()}


def test_a_page_has_no_path_of_this_machine(cli, tmp_path):
    files = sorted(Path("photos").absolute().glob("*/*"))
    Path("all.txt").write_text("".join(f"{path}\n" for path in files))
    cli(*RUN_11, "--data", "all.txt", "--stretch", 0.0003)
    for folder in ("a", "b"):
        shutil.copytree("run/snapshots/vgg11", folder)
    cli(
        "report", *(tmp_path / name for name in ("run", "a", "b/vgg11.log")), "--out", "report.html"
    )
    sheets = b"".join(map(base64.b64decode, re.findall(r"csv;base64,([^\"]+)", page("."))))
    assert tmp_path.name not in page(".") + sheets.decode() and "a/vgg11.log" in page(".")
    assert os.fsencode(tmp_path.name) not in model_of()[-1].read_bytes()


@pytest.mark.parametrize(
    "index",
    [
        "{}",
        "[]",
        '{"format": 1}',
        '{"format": 1, "about": {"recipe": "x"}}',
        '{"format": 1, "stages": 3}',
        "{",
    ],
)
def test_a_bare_index_gives_a_message(cli, index):
    Path("run").mkdir()
    Path("run/run.json").write_text(index)
    assert "run" in cli("report", "run", status=1)
    cli(*RUN_11, status=0 if index.startswith('{"format": 1') and "stages" not in index else 1)


class Acts:
    """Ordinary things to do to a run."""

    def __init__(self, cli, updates, rng):
        self.cli, self.updates, self.rng = cli, updates, rng
        self.data = "photos"

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def rerun(self):
        flags = self.pick((), (), ("--seed", 1), ("--stretch", 0.0015), ("--encode", "jpg"))
        depths = self.pick((11,), (11,), (11, 13))
        self.cli(
            *RUN,
            "--stretch",
            0.001,
            "--data",
            self.data,
            "--depth",
            *depths,
            *flags,
            status=(0, 130),
        )

    def interrupt(self):
        self.edit()
        self.updates.stop_at = self.updates.count + 2
        self.pick(self.rerun, self.train_by_hand)()
        self.updates.stop_at = None

    def edit(self):
        file, field, values = self.pick(
            (SOLVER, "base_lr", (0.01, 0.03)),
            (SOLVER, "max_iter", (3, 4, 6)),
            (SOLVER, "display", (1, 2)),
            ("run/models/vgg11/train_val.prototxt", "scale", (0.015625, 0.03)),
        )
        text = re.sub(rf"\b{field}: \S+", f"{field}: {self.pick(*values)}", Path(file).read_text())
        Path(file).write_text(text)

    def train_by_hand(self):
        states = sorted(Path("run/snapshots/vgg11").glob("*.solverstate"))
        start = self.pick((), *(("--snapshot", state) for state in states[:2]))
        self.cli("train", "--solver", SOLVER, *start, status=(0, 130))

    def copy(self):
        Path("run").rename("original")
        # Following links, cp reports one that leads nowhere, and copies the rest.
        subprocess.run(["cp", self.pick("-a", "-rL"), "original", "run"], capture_output=True)
        shutil.rmtree("original")

    def rename_data(self):
        Path(self.data).rename(f"{self.data}_")
        self.data += "_"

    def add_photograph(self):
        number = int(self.rng.integers(10**6))
        save_picture(Path(self.data, "city", f"{number}.png"), picture(number))

    def report(self):
        self.cli("report", "run")


def trained_weights():
    files = [path for path in Path("run").rglob("*.caffemodel") if path.is_file()]
    return {blob_digest(read_weights(path)) for path in files if path.name != "start.caffemodel"}


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLACESVGG_TEST_SEEDS", 3))))
def test_random_acts_lose_no_weights_and_publish_only_true_figures(cli, updates, seed):
    acts = Acts(cli, updates, np.random.default_rng(seed))
    kinds = [acts.rerun] * 3 + [acts.interrupt, acts.edit, acts.train_by_hand, acts.copy]
    kinds += [acts.rename_data, acts.add_photograph, acts.report]
    seen, done = set(), []
    for act in [acts.rerun, *(acts.pick(*kinds) for _ in range(8)), acts.rerun]:
        done.append(act.__name__)
        act()
        assert seen <= trained_weights(), done
        seen = trained_weights()
        shown = re.findall(r"<tr[^>]*><td>(vgg\d+)</td><td>([\d.]+)</td>", page())
        assert shown == [(name, f"{entry['top1']:.1f}") for name, entry in results().items()], done
        for name, entry in results().items():
            fresh = evaluation(cli, *model_of(name), "--data", "run/data/val_lmdb")
            assert [entry[key] for key in FIGURES] == [fresh[key] for key in FIGURES], done
            # With so few images, only the confidences tell two sets of weights apart.
            confidence = np.load(f"run/results/{name}/predictions.npz")["confidence"]
            np.testing.assert_allclose(confidence, fresh["scores"].max(1), atol=1e-6)
    assert "vgg11" in results()
