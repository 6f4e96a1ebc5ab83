import base64
import csv
import html
import json
import math
import os
import re
import shutil
from pathlib import Path

import pytest
from helpers import DATA, class_folders, needs, needs_data, run

from placesvgg_caffe.formats.log import read_log

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = ["<img src=x onerror=alert(1)>", "=SUM(1,2)", 'café "$x$" &amp;']
# Runs in a page that frames the report, whose own policy allows no script.
PROBE = """<iframe src="run/report.html" width="1200" height="800" onload="
const page = this.contentDocument, all = s => [...page.querySelectorAll(s)];
document.body.textContent = JSON.stringify({
  broken: all('img').filter(i => !i.naturalWidth).length,
  charts: all('#curves img').length,
  links: all('[src], [href]').map(e => (e.src || e.href).slice(0, 5)),
  requests: this.contentWindow.performance.getEntriesByType('resource').length,
  classes: all('.bars span').map(e => e.textContent),
  matrix: all('.matrix svg')[0].getBoundingClientRect().height,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  ours: page.querySelector('#ours').innerText, paper: page.querySelector('#paper').innerText,
})"></iframe>"""


@needs(CHROMIUM, "Chromium is absent")
@pytest.mark.parametrize("count", [3, 205])
def test_the_page_in_a_browser(cli, tmp_path, count):
    classes = HOSTILE + [f"scene {n}" for n in range(count - 3)]
    class_folders(Path("photos"), classes, each=2)
    cli(
        "reproduce",
        "--preset",
        "small",
        "--stretch",
        0.001,
        "--depth",
        11,
        "--data",
        "photos",
        "--out",
        "run",
    )
    Path("probe.html").write_text(PROBE)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--dump-dom",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"] + [
        "--no-sandbox"
    ] * (os.geteuid() == 0)
    dump = run(CHROMIUM, *flags, (tmp_path / "probe.html").as_uri())
    seen = json.loads(html.unescape(re.search(r"<body>(.*?)</body>", dump, re.S)[1]))
    assert (seen["broken"], seen["charts"], seen["requests"], seen["overflow"]) == (0, 3, 0, 0)
    assert set(seen["links"]) == {"data:"} and sorted(seen["classes"]) == sorted(classes)
    assert 400 < seen["matrix"] <= 820
    assert (
        "vgg11" in seen["ours"] and "60.6" in seen["paper"] and "not measured here" in seen["paper"]
    )
    sheet = base64.b64decode(
        re.search(r"text/csv;base64,([^\"]+)", Path("run/report.html").read_text())[1]
    )
    names = [row[1] for row in csv.reader(sheet.decode("utf-8-sig").splitlines())]
    assert "'=SUM(1,2)" in names and HOSTILE[2] in names


@needs_data
def test_logs_of_both_caffes(cli):
    fork, bvlc = DATA / "fork/np2.log", DATA / "caffe/logs/cifar100.log"
    assert (read_log(fork).loss[1], read_log(fork).rate[5], read_log(fork).tests["top5"][12]) == (
        3.06126,
        0.001,
        0.833333,
    )
    assert read_log(bvlc).tests["accuracy"][0] == 0.0541
    cli("report", fork, bvlc)
    assert Path("report.html").read_text().count("image/svg+xml") == 3


@pytest.mark.parametrize(
    ("last", "said"),
    [
        (math.log(205), "stuck at ln(205)"),
        (87.3365, "stuck at 87.3365"),
        ("-nan", "NaN or infinite from iteration 1"),
        (2.5, None),
    ],
)
def test_a_stuck_loss_is_pointed_out(cli, last, said):
    lines = [
        f"I0102 10:00:00.000000 1 solver.cpp:1] Iteration {i}, loss = {last if i else 5.32301}\n\n"
        for i in range(20)
    ]
    Path("a.log").write_text("".join(lines))
    out = cli("report", "a.log")
    page = Path("report.html").read_text()
    assert (said in out and said in page) if said else 'class="problem"' not in page


def test_a_restart_replaces_what_it_redoes():
    lines = ["Solving a", *(f"Iteration {i}, loss = {v}" for i, v in enumerate((3, 2, 9, "nan")))]
    lines += ["Solving a", "Iteration 2, loss = 1"]
    Path("a.log").write_text("".join(f"I0102 1 solver.cpp:1] {line}\n" for line in lines))
    assert read_log(Path("a.log")).loss == {0: 3, 1: 2, 2: 1}


def test_other_files_are_refused(cli):
    Path("notes.txt").write_text("no log")
    assert "not a Caffe training log" in cli("report", "notes.txt", status=1)
    assert "must end in .html" in cli("report", "notes.txt", "--out", "notes.txt", status=1)
