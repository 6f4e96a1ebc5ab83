"""Snapshots, signals and exact resumes."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    PROGRAM,
    add_randomness,
    each_engine,
    edit,
    saved_states,
    snapshot,
    start,
    wait_for,
    wait_until,
    write_solver,
)

from placesvgg_caffe.formats.log import read_log
from placesvgg_caffe.formats.solverstate import SolverState, read_state, write_state


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_resume_is_exact_even_from_a_moved_snapshot(cli, workshop, precision):
    add_randomness()
    cli("train", "--solver", write_solver("whole"), "--precision", precision)
    Path("elsewhere").mkdir()
    for path in Path().glob("whole_iter_6.*"):
        shutil.move(path, "elsewhere")
    state = "elsewhere/whole_iter_6.solverstate"
    cli("train", "--solver", write_solver("rest"), "--snapshot", state, "--precision", precision)
    assert np.array_equal(snapshot("rest_iter_12"), snapshot("whole_iter_12"))


def test_kill_in_mid_snapshot_leaves_a_run_that_resumes(cli, workshop):
    add_randomness()
    settings = {"random_seed": 3, "snapshot": 1, "display": 0}
    process = start(*PROGRAM, "train", "--solver", write_solver("cut", max_iter=10**6, **settings))
    wait_until(
        lambda: Path("cut_iter_3.solverstate").exists() and any(Path().glob(".cut*.partial"))
    )
    process.kill()
    process.communicate()
    states = saved_states("cut")
    last = max(read_state(path).iteration for path in states) + 5
    cli(
        "train", "--solver", write_solver("cut", max_iter=last, **settings), "--snapshot", states[0]
    )
    cli("train", "--solver", write_solver("whole", max_iter=last, **settings))
    assert np.array_equal(snapshot(f"cut_iter_{last}"), snapshot(f"whole_iter_{last}"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_sighup_snapshots_and_the_others_also_stop(workshop, stop):
    solver = write_solver(max_iter=10**6, snapshot=0, snapshot_after_train="false")
    process = start(*PROGRAM, "train", "--solver", solver)
    wait_for(process, "Iteration 3, lr")
    process.send_signal(signal.SIGHUP)
    wait_for(process, "Snapshotting solver state")
    wait_for(process, "lr = ")
    process.send_signal(stop)
    rest = process.communicate()[1]
    assert process.returncode == 128 + stop
    assert "Optimization stopped early." in rest and "Optimization Done" not in rest
    newest, _ = saved_states("solver")
    assert f"--snapshot {newest}" in rest


@pytest.mark.parametrize("change", [{"lr_policy": '"exp"', "gamma": 1000}, {"base_lr": 30}])
def test_divergence_stops_at_once_and_names_a_snapshot_from_before_it(cli, workshop, change):
    solver = write_solver(snapshot=1, display=1, max_iter=500, random_seed=0, **change)
    message = cli("train", "--solver", solver, "--precision", "fp32", status=1)
    assert "diverged" in message and np.isfinite(snapshot(saved_states("solver")[0].stem)).all()
    losses = read_log(Path("solver.log")).loss
    sound = [i for i in losses if i and max(losses[n] for n in range(i + 1)) < 3 * losses[0]]
    expected = f"last good snapshot is solver_iter_{max(sound)}." if sound else "no good snapshot"
    assert expected in message


def test_a_fresh_run_moves_earlier_snapshots_aside(cli, workshop):
    cli("train", "--solver", "solver.prototxt")
    before = snapshot("solver_iter_12")
    log = cli("train", "--solver", "solver.prototxt", "--weights", "solver_iter_12.caffemodel")
    assert "solver_earlier_1" in log
    assert np.array_equal(snapshot("solver_earlier_1/solver_iter_12"), before)
    assert not np.array_equal(snapshot("solver_iter_12"), before)


def test_each_kind_of_file_is_pointed_to_its_flag(cli, workshop):
    cli("train", "--solver", "solver.prototxt")
    train = ("train", "--solver", "solver.prototxt")
    assert "--snapshot solver_iter_6.solverstate" in cli(
        *train, "--snapshot", "solver_iter_6.caffemodel", status=1
    )
    assert "with --snapshot" in cli(*train, "--weights", "solver_iter_6.solverstate", status=1)
    Path("solver_iter_6.caffemodel").unlink()
    assert "needs its weights" in cli(*train, "--snapshot", "solver_iter_6.solverstate", status=1)


LATEST = ("--snapshot", "latest", "--weights", "init.caffemodel")


@each_engine
def test_one_command_with_latest_starts_resumes_and_finds_nothing_left(cli, workshop, engine):
    edit("net.prototxt", "batch_size: 5", "batch_size: 21")  # Caffe reads from the start again
    flags = ("--engine", engine, *LATEST)
    cli("train", "--solver", write_solver("whole", random_seed=0), *flags)
    first = cli("train", "--solver", write_solver(max_iter=10, snapshot=3, random_seed=0), *flags)
    assert "Weights from init.caffemodel" in first
    # Ten comes after nine, though not in the alphabet, and another prefix has got further.
    second = cli("train", "--solver", write_solver(random_seed=0), *flags)
    assert "Resuming from solver_iter_10.solverstate" in second
    assert np.array_equal(snapshot("solver_iter_12"), snapshot("whole_iter_12"))
    written = Path("solver_iter_12.caffemodel").stat().st_mtime_ns
    assert "from solver_iter_12." in cli("train", "--solver", "solver.prototxt", *flags)
    assert Path("solver_iter_12.caffemodel").stat().st_mtime_ns == written
    assert not list(Path().glob("*_earlier_*"))


@pytest.mark.parametrize("damaged", ["solverstate", "caffemodel"])
@pytest.mark.parametrize("size", [0, 999, None])
def test_latest_passes_over_a_snapshot_that_was_cut_off(cli, workshop, damaged, size):
    cli("train", "--solver", "solver.prototxt")
    path = Path(f"solver_iter_12.{damaged}")
    path.unlink() if size is None else os.truncate(path, size)
    assert "No errors" in cli("check", "--solver", "solver.prototxt", *LATEST)
    assert "from solver_iter_6." in cli("train", "--solver", "solver.prototxt", *LATEST)


def test_latest_passes_over_a_state_that_ends_between_two_blobs(cli, workshop):
    cli("train", "--solver", "solver.prototxt")
    path = Path("solver_iter_12.solverstate")
    write_state(path, SolverState(12, "", read_state(path).history[:2]))
    os.truncate(path, path.stat().st_size - 2)  # the field after them
    assert "from solver_iter_6." in cli("train", "--solver", "solver.prototxt", *LATEST)


def test_a_file_called_latest_is_given_with_its_folder(cli, workshop):
    cli("train", "--solver", "solver.prototxt")
    shutil.copy("solver_iter_6.solverstate", "latest")
    assert "from latest" in cli("train", "--solver", "solver.prototxt", "--snapshot", "./latest")
