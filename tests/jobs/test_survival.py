"""Hours of training survive."""

import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    PROGRAM,
    RUN,
    RUN_11,
    class_folders,
    contents,
    edit,
    model_of,
    needs_caffe,
    picture,
    results,
    save_picture,
    saved_states,
    snapshot,
    start,
    wait_for,
    wait_until,
    write_solver,
)

from placesvgg_caffe import iter_lmdb, load_model
from placesvgg_caffe.data.records import Records

SOLVER, NET = "run/solvers/vgg11.prototxt", "run/models/vgg11/train_val.prototxt"
FINAL, WEIGHTS = "run/snapshots/vgg11/vgg11_iter_9", Path("run/models/vgg11/weights.caffemodel")
ENGINES = ["torch", pytest.param("caffe", marks=needs_caffe)]


def endless_training(engine):
    solver = write_solver(max_iter=10**8, snapshot=0, snapshot_after_train="false")
    return [*PROGRAM, "train", "--engine", engine, "--solver", solver]


@pytest.mark.parametrize("engine", ENGINES)
def test_ctrl_c_ends_tee_first_and_still_gets_its_snapshot(workshop, engine):
    process = start(*endless_training(engine))
    wait_for(process, "Iteration 3, lr")
    process.stderr.close()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert np.isfinite(snapshot(saved_states("solver")[0].stem)).all()
    assert "Optimization stopped early." in Path("solver.log").read_text()


def test_a_closed_terminal_gets_a_snapshot_and_the_training_goes_on(workshop):
    terminal, ours = pty.openpty()
    process = subprocess.Popen(endless_training("torch"), stdout=ours, stderr=ours)
    os.close(ours)
    seen = b""
    while b"Iteration 3, lr" not in seen:
        seen += os.read(terminal, 4096)
    os.close(terminal)
    process.send_signal(signal.SIGHUP)
    wait_until(lambda: saved_states("solver") or process.poll())
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM and len(saved_states("solver")) == 2


def test_a_bad_record_in_mid_run_leaves_a_snapshot(cli, workshop, updates, monkeypatch):
    load = Records.load_many

    def failing(records, indices, channels=3):
        if updates.count >= 2:
            raise OSError(5, "Input/output error")
        return load(records, indices, channels)

    monkeypatch.setattr(Records, "load_many", failing)
    assert "Input/output" in cli("train", "--solver", "solver.prototxt", status=1)
    assert Path(f"solver_iter_{updates.count}.solverstate").exists()


@pytest.fixture
def finished(cli, photos, updates):
    """A finished run. Gives a function that runs it again, and returns the updates that took."""
    cli(*RUN_11)

    def again(*flags):
        updates.count = 0
        cli(*RUN_11, *flags)
        return updates.count

    return again


def test_only_what_changes_the_weights_is_trained_again(cli, finished):
    before = snapshot(FINAL)
    edit(SOLVER, "display: 1", "display: 3 average_loss: 2 # calmer")
    edit(SOLVER, "test_interval: 1", "test_interval: 4")
    edit(SOLVER, "vgg11/vgg11", "vgg11/renamed")
    edit(NET, "batch_size: 3", "batch_size: 1")
    assert finished() == 0
    edit(SOLVER, "vgg11/renamed", "vgg11/vgg11")
    edit(SOLVER, "max_iter: 9", "max_iter: 12")
    assert finished() == 3 and results()["vgg11"]["iteration"] == 12
    edit(SOLVER, "max_iter: 12", "max_iter: 9")
    assert finished() == 0 and results()["vgg11"]["iteration"] == 9
    edit(SOLVER, "stepsize: 7", "stepsize: 5")
    assert finished() == 4
    edit(SOLVER, "momentum: 0.9", "momentum: 0.8")
    assert finished() == 9
    edit(SOLVER, "momentum: 0.8", "momentum: 0.9")
    edit(SOLVER, "stepsize: 5", "stepsize: 7")
    assert finished() == 0 and np.array_equal(snapshot(FINAL), before)


def test_a_longer_schedule_continues_to_the_weights_of_a_whole_one(cli, finished):
    assert finished("--stretch", 0.004) == 18 - 7  # the rate used to fall at 7
    cli(*RUN_11, "--stretch", 0.004, "--out", "whole")
    last = "snapshots/vgg11/vgg11_iter_18"
    assert np.array_equal(snapshot(f"run/{last}"), snapshot(f"whole/{last}"))


@pytest.mark.parametrize("flag", [("--seed", 4), ("--encode", "jpg"), ("--crop-sides", 72, 64)])
def test_a_flag_that_is_put_back_brings_back_its_weights_and_edits(cli, photos, updates, flag):
    command = (*RUN, "--depth", 11, 13)
    cli(*command, *flag)
    edit(SOLVER, "base_lr: 0.01", "base_lr: 0.02")
    cli(*command, *flag)
    first = results()
    cli(*command)
    updates.count = 0
    cli(*command, *flag)
    assert updates.count == 0 and results() == first and "0.02" in Path(SOLVER).read_text()


def test_renamed_classes_need_no_training(finished):
    edit(SOLVER, "base_lr: 0.01", "base_lr: 0.02")
    finished()
    Path("photos/city").rename("photos/downtown")
    assert finished() == 0 and "0.02" in Path(SOLVER).read_text()
    shutil.copyfile(WEIGHTS, "alone.caffemodel")
    shutil.copyfile("run/models/vgg11/deploy.prototxt", "alone.prototxt")
    assert load_model("alone.prototxt", "alone.caffemodel").classes == [
        "beach",
        "downtown",
        "forest",
    ]


def test_a_training_by_hand_counts(cli, finished):
    edit(SOLVER, "max_iter: 9", "max_iter: 11")
    cli("train", "--solver", SOLVER, "--snapshot", f"{FINAL}.solverstate")
    assert finished() == 0 and results()["vgg11"]["iteration"] == 11


@needs_caffe
def test_caffes_snapshots_are_continued_too(cli, photos):
    cli(*RUN_11, "--engine", "caffe")
    edit("run/solvers/vgg11_bvlc.prototxt", "max_iter: 9", "max_iter: 10")
    assert f"Resuming vgg11 from {FINAL}" in cli(*RUN_11, "--engine", "caffe")


@pytest.mark.parametrize("with_snapshots", [True, False])
def test_a_copy_that_followed_links_keeps_its_weights(finished, with_snapshots):
    shutil.move("run", "original")
    shutil.copytree("original", "run", symlinks=False)
    if not with_snapshots:
        shutil.rmtree("run/snapshots")
    weights = WEIGHTS.read_bytes()
    assert finished() == 0 and not WEIGHTS.is_symlink() and results() == results("original")
    assert finished("--seed", 1) == 9
    assert finished() == 0 and WEIGHTS.read_bytes() == weights


def test_fine_tuning_into_itself_is_refused_before_anything_moves(cli, model):
    data = ("--data", class_folders(Path("mine"), ["sea", "sky"], 5), "--stretch", 0.1)
    cli("reproduce", *model, *data, "--out", "run")
    before = contents("run")
    for weights in ("models/finetuned/weights", "snapshots/finetuned/finetuned_iter_4"):
        own = (*model_of("finetuned"), "--weights", f"run/{weights}.caffemodel")
        assert "another --out" in cli("reproduce", *own, *data, "--out", "run", status=1)
    assert contents("run") == before
    cli("reproduce", *model_of("finetuned"), *data, "--out", "next")


def test_a_slip_in_an_edit_moves_nothing(cli, finished):
    before = contents("run/snapshots")
    for old, slip in (("momentum: 0.9", "momentum 0,9"), ("momentum: 0.9", 'type: "Lion"')):
        edit(SOLVER, old, slip)
        assert "vgg11.prototxt" in cli(*RUN_11, status=1)
        edit(SOLVER, slip, old)
    assert contents("run/snapshots") == before and "vgg11" in results()


def cut(path):
    os.truncate(path, os.path.getsize(path) // 2)


def scramble(path):
    with open(path, "r+b") as file:
        file.seek(os.path.getsize(path) // 2)
        file.write(b"\x00\x01" * 20)


@pytest.mark.parametrize("damage", [cut, scramble, os.remove])
def test_a_damaged_output_is_made_again(finished, damage):
    first = results()
    outputs = {
        f"{FINAL}.caffemodel": 0 if damage is os.remove else 1,  # models/ has its other name
        **{f"run/data/train_lmdb/{name}": 0 for name in ("data.mdb", "mean.binaryproto")},
        **{f"run/data/val_lmdb/{name}": 0 for name in ("data.mdb", "pack.json", "labels.txt")},
        **{f"run/results/vgg11/{name}": 0 for name in ("evaluate.json", "predictions.npz")},
        **dict.fromkeys((NET, SOLVER, "run/models/vgg11/deploy.json", "run/results.json"), 0),
    }
    if damage is not os.remove:  # without its index, a folder is nobody's run
        outputs["run/run.json"] = 0
    for path, updates in outputs.items():
        damage(path)
        assert finished() == updates and results() == first, path


def test_a_damaged_state_is_passed_over(finished):
    cut(f"{FINAL}.solverstate")
    assert finished() == 0
    edit(SOLVER, "max_iter: 9", "max_iter: 10")
    assert finished() == 2


def test_a_run_changes_nothing_under_a_training_by_hand(cli, finished):
    edit(SOLVER, "max_iter: 9", "max_iter: 10000000")
    edit(SOLVER, "snapshot: 1\n", "snapshot: 0\n")
    process = start(*PROGRAM, "train", "--solver", SOLVER)
    try:
        wait_for(process, "Iteration 1, lr")
        before = contents("run/data")
        assert "another process is training" in cli(*RUN_11, "--seed", 1, status=1)
        assert contents("run/data") == before and results() == {}
    finally:
        process.kill()
        process.communicate()


def test_a_changed_validation_image_needs_no_training(finished):
    held_out = next(iter_lmdb("run/data/val_lmdb"))[0].partition("_")[2]
    save_picture(Path("photos", held_out), picture(0))
    edit(SOLVER, '"snapshots/', '"solvers/../snapshots/')
    assert finished() == 0 and "vgg11" in results()
    assert finished("--depth", 13) == 3
