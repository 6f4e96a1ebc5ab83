"""The modern recipe, from its files to its folded weights."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import RUN, contents, edit, evaluation, needs_caffe, results, snapshot

from placesvgg_caffe import read_weights
from placesvgg_caffe.jobs.report.logs import curves_of_run
from placesvgg_caffe.jobs.run.index import read_run

pytestmark = pytest.mark.usefixtures("photos")

MODERN = (*RUN, "--recipe", "modern", "--depth", 13, "--precision", "fp32")
LAST = "run/snapshots/vgg13/vgg13_iter_5"
WEIGHTS = Path("run/models/vgg13/weights.caffemodel")


def scores(cli, *model):
    cli("evaluate", *model, "--data", "run/data/val_lmdb", "--scores", "scores.npy")
    return np.load("scores.npy")


def test_it_ends_in_the_papers_net_with_the_scores_of_its_snapshot(cli):
    said = cli(*MODERN)
    assert "vgg11" not in said and said.count("modern") == 1
    assert list(results()) == ["vgg13"] and results()["vgg13"]["recipe"] == "modern"
    assert list(curves_of_run(read_run(Path("run")))) == ["vgg13"]
    cli(*RUN, "--depth", 13, "--out", "paper", "--prepare")
    for name in ("deploy.prototxt", "deploy.json"):
        ours, theirs = (Path(run, "models/vgg13", name).read_text() for run in ("run", "paper"))
        assert ours == theirs
    assert [len(blobs) for blobs in read_weights(WEIGHTS).values()] == [2] * 13
    folded = scores(cli, "--model", "run")
    assert np.allclose(scores(cli, "--model", f"{LAST}.caffemodel"), folded, atol=1e-5)
    assert np.allclose(scores(cli, "--model", WEIGHTS), folded, atol=1e-5)
    by_hand = ("--model", WEIGHTS.with_name("deploy.prototxt"), "--weights", f"{LAST}.caffemodel")
    assert np.array_equal(scores(cli, *by_hand), folded)


@needs_caffe
def test_caffe_scores_it_and_refuses_to_train_it(cli):
    cli(*MODERN)
    ours = scores(cli, "--model", "run")
    for weights in (WEIGHTS, f"{LAST}.caffemodel"):
        model = ("--model", WEIGHTS.with_name("deploy.prototxt"), "--weights", weights)
        assert np.allclose(scores(cli, *model, "--engine", "caffe"), ours, atol=1e-4)
    said = cli("train", "--solver", "run/solvers/vgg13.prototxt", "--engine", "caffe", status=1)
    assert "Muon" in said and "mixup" in said


def test_no_caffe_is_given_its_files(cli):
    assert "modern recipe" in cli(*MODERN, "--engine", "caffe", status=1)
    assert not Path("run").exists()
    cli(*MODERN, "--prepare")
    for dialect in ("bvlc", "fork"):
        said = cli(
            "check", "--solver", "run/solvers/vgg13.prototxt", "--dialect", dialect, status=1
        )
        assert all(name in said for name in ("Muon", "warmup_iter", "dirac", "label_smoothing"))


def test_it_resumes_exactly_and_is_folded_again_without_training(cli, updates):
    cli(*MODERN, "--out", "whole")
    updates.count, updates.stop_at = 0, 2
    cli(*MODERN, status=130)
    cli(*MODERN)
    assert np.array_equal(snapshot(LAST), snapshot(LAST.replace("run", "whole")))
    whole = WEIGHTS.read_bytes()
    for damage in (WEIGHTS.unlink, lambda: WEIGHTS.write_bytes(whole[:999])):
        damage()
        assert "Folded" in cli(*MODERN) and WEIGHTS.read_bytes() == whole
    shutil.rmtree("run/snapshots")
    assert "Folded" not in cli(*MODERN) and updates.count == 5


def test_a_run_goes_from_one_recipe_to_the_other_and_back(cli, updates):
    paper = (*RUN, "--depth", 11, 13)
    cli(*paper)
    edit("run/solvers/vgg13_bvlc.prototxt", "display: 1", "display: 7")
    before = contents("run/solvers"), results()
    cli(*MODERN)
    assert [entry["recipe"] for entry in results().values()] == ["paper", "modern"]
    assert not Path("run/solvers/vgg13_bvlc.prototxt").exists()
    updates.count = 0
    cli(*paper)
    assert (contents("run/solvers"), results()) == before
    cli(*MODERN)
    assert updates.count == 0 and not list(Path("run/superseded").rglob("weights.caffemodel"))


def test_its_files_train_by_hand_and_the_snapshot_imports_as_a_plain_net(cli):
    for split in ("train", "val"):
        cli("pack", "photos", f"data/{split}_lmdb", "--split", split, "--size", 72)
    flags = ("--preset", "small", "--recipe", "modern", "--depth", 11, "--stretch", 0.001)
    cli("generate", *flags, "--labels", "data/train_lmdb/labels.txt", "--val-db", "data/val_lmdb")
    cli("train", "--solver", "solvers/vgg11.prototxt")
    model = ("models/vgg11/deploy.prototxt", "--weights", "snapshots/vgg11/vgg11_iter_2.caffemodel")
    cli("import", *model, "--out", "plain")
    assert len(read_weights("plain/weights.caffemodel")) == 11
    data = ("--data", "data/val_lmdb")
    plain, by_hand = (evaluation(cli, "--model", *given, *data) for given in (["plain"], model))
    assert np.array_equal(plain["scores"], by_hand["scores"])


@pytest.mark.parametrize(("stretch", "is_heavy"), [(1, False), (3, True)])
def test_only_a_training_of_many_epochs_mixes_its_images(cli, stretch, is_heavy):
    cli("generate", "--recipe", "modern", "--depth", 16, "--stretch", stretch)
    assert ("mixup: 0.0" not in Path("models/vgg16/train_val.prototxt").read_text()) == is_heavy
    assert not list(Path().rglob("*_bvlc*"))


@pytest.mark.parametrize("flags", [("--deepen", "paper"), ("--model", "any")])
def test_flags_that_it_would_ignore_are_refused(cli, flags):
    assert "does not go with" in cli(*MODERN, *flags, status=1)


def test_batch_norm_can_be_edited_out(cli):
    cli(*MODERN, "--prepare")
    net = WEIGHTS.with_name("train_val.prototxt")
    net.write_text(
        re.sub(r'layer {\n  name: "fc._(bn|scale)".*?\n}\n', "", net.read_text(), flags=re.S)
    )
    cli(*MODERN)
    assert results()["vgg13"]["changes"]["fc6_bn layer"] == "absent"
    assert np.allclose(
        scores(cli, "--model", f"{LAST}.caffemodel"), scores(cli, "--model", "run"), atol=1e-5
    )
    assert "as --weights" in cli("test", "--model", WEIGHTS.parent, status=1)
    assert "folded" in cli(
        "transplant",
        f"{LAST}.caffemodel",
        WEIGHTS.with_name("deploy.prototxt"),
        "new.caffemodel",
        status=1,
    )
