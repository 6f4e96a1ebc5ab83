import base64
import math
from pathlib import Path

import pytest
from helpers import DATA, needs_data

from placesvgg_caffe.formats.log import Curves, read_log
from placesvgg_caffe.jobs.report import curves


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
    assert Path("report.html").read_text().count("image/svg+xml") == 2 + 3 + 3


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


def test_odd_logs_leave_a_comparison_readable():
    good = Curves({n: 3 - n / 500 + n % 2 for n in range(1000)})
    logs = {f"log {n}": good for n in range(7)}
    logs |= {"short": Curves({0: 3, 5: 2}), "stuck": Curves(dict.fromkeys(range(99), 87.3365))}
    (chart,) = curves.side_by_side(logs | {"nan": Curves({0: math.nan})})
    assert chart["ceiling"] == 4.5 and len({line.stroke for line in chart["legend"]}) == 9
    assert b"iteration, logarithmic" in base64.b64decode(chart["image"].partition(",")[2])
    assert curves.loss_ceiling([good]) is None
    assert curves.smoothed(good.loss | {500: 1e9})[500] < 4


def test_a_log_knows_its_first_weights_by_name():
    lines = ["Finetuning from /home/a/b.caffemodel", "Solving a", "Iteration 0, loss = 2"]
    lines += ["Solving a", "Iteration 2, loss = 1"]
    for more, start in (([], "b.caffemodel"), (lines[1:3], None)):
        Path("a.log").write_text("".join(f"I0102 1 caffe.cpp:1] {x}\n" for x in lines + more))
        assert read_log(Path("a.log")).start == start
