import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import RUN, class_folders, edit, needs_caffe, picture, results, save_picture, snapshot

from placesvgg_caffe import read_weights

pytestmark = pytest.mark.usefixtures("photos")


def test_a_run_continues_and_redoes_only_what_changed(cli):
    for split, seed in (("train", 1), ("test", 2)):
        class_folders(Path("other", split), ["sea", "sky"], each=3, seed=seed)
    command = (*RUN, "--depth", 11, 13, "--transfer", "other")
    assert "\nvgg13 " in cli(*command)
    first = results()
    assert list(first) == ["vgg11", "vgg13"] and {"top1", "top5"} < set(first["vgg13"])
    assert list(first["vgg13"]["transfer"]) == ["other"] and Path("run/report.html").exists()

    shutil.move("run", "moved")
    Path("photos/city/0.png").touch()  # packed again, to the same content
    again = cli(*command, "--out", "moved")
    assert "Training" not in again and "Running" not in again and results("moved") == first
    shutil.move("moved", "run")

    edit("run/solvers/vgg13.prototxt", "momentum: 0.9", "momentum: 0.5")
    edited = cli(*command)
    assert "Training vgg13" in edited and "Training vgg11" not in edited
    assert "momentum: 0.5" in Path("run/solvers/vgg13.prototxt").read_text()

    before = snapshot("run/snapshots/vgg11/vgg11_iter_9")
    save_picture(Path("photos/city/new.png"), picture(0))
    assert "Training vgg11" in cli(*RUN, "--depth", 11)
    assert list(results()) == ["vgg11"]
    assert np.array_equal(snapshot("run/superseded/train_vgg11_1/vgg11/vgg11_iter_9"), before)


def test_an_interrupted_run_ends_with_the_same_weights(cli, updates):
    updates.stop_at = 4
    assert "same command continues" in cli(*RUN, "--depth", 11, status=130)
    assert "Resuming vgg11" in cli(*RUN, "--depth", 11)
    assert updates.count == 9
    cli(*RUN, "--depth", 11, "--out", "whole")
    assert np.array_equal(
        *(snapshot(f"{run}/snapshots/vgg11/vgg11_iter_9") for run in ("run", "whole"))
    )


def test_packed_databases_are_used_and_never_replaced(cli):
    for split in ("train", "val"):
        cli("pack", "photos", f"packed/{split}_lmdb", "--split", split, "--size", 72, "--seed", 5)
    before = Path("packed/train_lmdb/data.mdb").read_bytes()
    cli(*RUN, "--depth", 13, "--deepen", "paper", "--data", "packed")
    assert list(results()) == ["vgg13"]
    cli(*RUN, "--depth", 11)
    assert Path("packed/train_lmdb/data.mdb").read_bytes() == before


def test_fine_tuning_gets_a_fresh_last_layer(cli, model):
    cli(
        "reproduce",
        *model,
        "--data",
        class_folders(Path("mine"), ["sea", "sky"], 10),
        "--head",
        "new",
        "--out",
        "run",
    )
    assert results()["finetuned"]["top1"] == 100
    tuned, start = (
        read_weights("run/models/finetuned/weights.caffemodel"),
        read_weights("init.caffemodel"),
    )
    assert tuned["fc8_new"][0].shape == (2, 16) and "fc8" not in tuned
    assert np.array_equal(tuned["conv1"][0], start["conv1"][0])


def test_inputs_are_checked_before_anything_is_written(cli):
    assert "nowhere" in cli(*RUN, "--transfer", "nowhere", status=1)
    assert not Path("run").exists()
    Path("run/models").mkdir(parents=True)
    assert "not a run's folder" in cli(*RUN, status=1)


@needs_caffe
def test_the_caffe_engine_runs_the_same_pipeline(cli):
    commands = cli(*RUN, "--engine", "caffe", "--gpus", 4, "--dry-run")
    assert "train --solver=solvers/vgg16_bvlc.prototxt -gpu 0,1,2,3 --weights=" in commands
    assert not Path("run").exists()
    cli(*RUN, "--engine", "caffe", "--depth", 13)
    assert "solver.cpp" in Path("run/snapshots/vgg13/vgg13.log").read_text()
    assert "pycaffe" in results()["vgg13"]["protocol"]["engine"]
