"""A run that release 0.1.0 made, with the arguments in COMMAND, on the drawn pictures beside it.

It was edited and then finished: narrower layers in all nets, fewer snapshots, and in VGG-11's
training net another dropout and a scale of 1/32, which that release did not score with.
"""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, contents, edit, evaluation, model_of, results

from placesvgg_caffe import iter_lmdb, read_weights

COMMAND = (
    *("reproduce", "--preset", "small", "--stretch", 0.004, "--depth", 11, 13),
    *("--encode", "jpg", "--data", "photos", "--out", "run", "--seed", 3),
)


@pytest.fixture(autouse=True)
def stored(_own_folder):
    with tarfile.open(ROOT / "tests/fixtures/format1.tar.xz") as archive:
        archive.extractall(filter="tar")


def records(split):
    return [
        (key, image.tobytes(), label) for key, image, label in iter_lmdb(f"run/data/{split}_lmdb")
    ]


def snapshots():
    return {
        path: content
        for path, content in contents("run/snapshots").items()
        if "_iter_" in path.name
    }


def test_it_is_reused_with_its_split_and_its_edits(cli, updates):
    before = (
        snapshots(),
        records("train"),
        records("val"),
        contents("run/solvers"),
        results()["vgg13"],
    )
    for _ in range(2):
        cli(*COMMAND)
        assert results()["vgg13"].pop("iteration") == 6 and updates.count == 0
    after = {key: value for key, value in results()["vgg13"].items() if key in before[-1]}
    assert results()["vgg13"]["changes"]["vgg11: scale"] == "0.03125"
    assert (snapshots(), records("train"), records("val"), contents("run/solvers"), after) == before
    assert results()["vgg11"]["protocol"]["scale"] == 1 / 32
    assert not Path("run/superseded").exists()


def test_its_report_shows_the_figures_that_are_right(cli):
    cli("report", "run")
    page = Path("run/report.html").read_text()
    assert list(results()) == ["vgg13"] and page.count("image/svg+xml") == 2 + 3 + 3
    assert "<td>vgg13</td><td>66.7</td>" in page and "<td>vgg11</td>" not in page


def test_its_models_are_scored_on_its_own_split(cli):
    held_out = [key.partition("_")[2] for key, *_ in records("val")]
    cli("features", *model_of("vgg13"), "--data", "photos", "--split", "val", "--out", "f.npz")
    assert sorted(np.load("f.npz")["names"]) == sorted(held_out)
    data = ("--data", "run/data/val_lmdb")
    assert evaluation(cli, *model_of("vgg13"), *data)["top1"] == results()["vgg13"]["top1"]
    assert "trained with the scale 0.03125" in cli("evaluate", *model_of("vgg11"), *data, status=1)


def test_a_forgotten_flag_on_the_first_call_costs_nothing(cli, updates):
    before = snapshots()
    cli(*COMMAND[:-2])
    updates.count = 0
    cli(*COMMAND)
    assert updates.count == 0 and snapshots() == before


def test_a_longer_schedule_continues_from_its_snapshots(cli, updates):
    cli(*COMMAND)
    edit("run/solvers/vgg13.prototxt", "max_iter: 6", "max_iter: 8")
    cli(*COMMAND)
    assert updates.count == 2


def test_a_copy_without_its_snapshots_keeps_its_weights(cli, updates):
    shutil.move("run", "original")
    shutil.copytree("original", "run", ignore=shutil.ignore_patterns("snapshots"))
    cli(*COMMAND)
    assert updates.count == 0 and list(results()) == ["vgg11", "vgg13"]


def test_its_snapshot_resumes_by_hand_and_asks_for_what_it_cannot_know_alone(cli):
    state = "run/snapshots/vgg13/vgg13_iter_3.solverstate"
    cli("train", "--solver", "run/solvers/vgg13.prototxt", "--snapshot", state)
    shutil.copyfile("run/snapshots/vgg13/vgg13_iter_3.caffemodel", "w.caffemodel")
    shutil.copyfile("run/models/vgg13/deploy.prototxt", "deploy.prototxt")
    alone = ("predict", "--model", "deploy.prototxt", "--weights", "w.caffemodel", "photos/city")
    assert "--scale, --size are needed" in cli(*alone, "--mean", "93,74,128", status=1)
    assert "conv1_2" in cli(*alone, *model_of("vgg11")[:2], status=1)
    assert len(read_weights("w.caffemodel")) == 13


def relink_snapshots():
    shutil.move("run/snapshots", "disk")
    Path("run/snapshots").symlink_to("../disk")


CHANGES = {
    "display": lambda: edit("run/solvers/vgg11.prototxt", "display: 1", "display: 5"),
    "links lost": lambda: [path.unlink() for path in Path("run/models").glob("*/weights.*")],
    "data removed": lambda: shutil.rmtree("run/data"),
    "snapshots linked": relink_snapshots,
    "class renamed": lambda: Path("photos/city").rename("photos/downtown"),
    "mean cut off": lambda: os.truncate("run/data/train_lmdb/mean.binaryproto", 99),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_is_reused_after_a_change_that_leaves_the_weights_alone(cli, updates, change):
    before = snapshots()
    CHANGES[change]()
    cli(*COMMAND)
    assert updates.count == 0 and snapshots() == before


@pytest.mark.parametrize("change", ["data removed", "snapshots linked"])
def test_its_split_and_its_scale_are_still_known(cli, change):
    held_out = [key.partition("_")[2] for key, *_ in records("val")]
    CHANGES[change]()
    data = ("--data", "photos", "--split", "val")
    cli("features", *model_of("vgg13"), *data, "--out", "f.npz")
    assert sorted(np.load("f.npz")["names"]) == sorted(held_out)
    assert "trained with the scale 0.03125" in cli("evaluate", *model_of("vgg11"), *data, status=1)


def test_further_seeds_take_its_packing_its_edits_and_its_own_seed(cli, updates):
    packed = records("train"), records("val")
    cli(*COMMAND[:-1], 4, 3)
    assert (records("train"), records("val")) == packed
    assert results()["vgg13"]["seeds"]["3"]["top1"] == pytest.approx(200 / 3)
    assert updates.count == 18 + 6 and results()["vgg11"]["protocol"]["scale"] == 1 / 32


def test_it_is_compared_without_being_touched(cli):
    before = contents("run")
    said = cli("compare", "run")
    assert "66.7" in said and "were not recorded" in said and contents("run") == before
