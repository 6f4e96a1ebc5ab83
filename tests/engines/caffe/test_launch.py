"""Real BVLC Caffe, and a stand-in that answers as the fork's builds do."""

import shutil
import signal
from pathlib import Path

import pytest
from helpers import (
    PROGRAM,
    add_randomness,
    edit,
    needs_caffe,
    needs_mpi,
    saved_states,
    start,
    wait_for,
    write_solver,
)

from placesvgg_caffe.engines.caffe import launch

TRAIN = ("train", "--engine", "caffe", "--solver")


@pytest.fixture
def fork(monkeypatch):
    def install(mpi, training='echo "I0101 solver.cpp:1] Optimization Done."'):
        banner = "You are running caffe compiled with MPI support." if mpi else ""
        cases = f'time) echo "{banner}";; device_query) exit 1;; train) {training};;'
        Path("fork").write_text(f'#!/bin/sh\ncase "$1" in {cases} esac\n')
        Path("fork").chmod(0o755)
        monkeypatch.setenv("CAFFE_BIN", "./fork")

    return install


@needs_mpi
def test_the_fork_runs_under_mpirun_with_a_rank_per_device(cli, workshop, fork, monkeypatch):
    monkeypatch.setenv("OMPI_MCA_rmaps_base_oversubscribe", "1")
    fork(True, 'touch rank$OMPI_COMM_WORLD_RANK; echo "I0101 solver.cpp:1] Optimization Done."')
    solver = write_solver(device_id=[0, 1, 2, 3], solver_mode="CPU")
    expected = f"mpirun -np 4 {Path('fork').absolute()} train --solver=solver.prototxt\n"
    assert cli(*TRAIN, solver, "--dry-run") == expected
    cli(*TRAIN, solver)
    assert len(list(Path().glob("rank?"))) == 4
    assert "smaller batch" in cli(*TRAIN, solver, "--ranks", 2, status=1)


def test_a_fork_without_mpi_is_never_run_under_mpirun(cli, workshop, fork):
    fork(False)
    assert "separate nets" in cli(
        *TRAIN, write_solver(device_id=[0, 1], solver_mode="CPU"), status=1
    )
    assert "Training on the CPU, although" in cli(*TRAIN, write_solver())


def test_a_fork_that_hangs_after_finishing_is_ended(cli, workshop, fork, monkeypatch):
    monkeypatch.setattr(launch, "_GRACE", 0.1)
    fork(True, 'echo "I0101 solver.cpp:1] Optimization Done."; exec sleep 500')
    assert "Optimization Done." in cli(*TRAIN, write_solver(solver_mode="CPU"))


def test_a_missing_caffe_is_named(cli, model, monkeypatch):
    monkeypatch.setenv("CAFFE_BIN", "nowhere")
    assert "CAFFE_BIN is nowhere" in cli(*TRAIN, "solver.prototxt", status=1)
    monkeypatch.setenv("CAFFE_PYTHON", PROGRAM[0])
    assert "cannot import caffe" in cli(
        "evaluate", *model, "--data", "val_db", "--engine", "caffe", status=1
    )


@needs_caffe
def test_bvlc_takes_its_gpus_as_a_flag_and_refuses_the_forks_files(cli, workshop):
    command = cli(*TRAIN, "solver.prototxt", "--gpu", "0,1,2,3", "--dry-run")
    assert (
        command.endswith("caffe train --solver=solver.prototxt -gpu 0,1,2,3\n")
        and "mpirun" not in command
    )
    assert "separate nets" in cli(*TRAIN, "solver.prototxt", "--ranks", 2, status=1)
    add_randomness()
    assert "BVLC Caffe rejects fix_crop" in cli(*TRAIN, "solver.prototxt", status=1)


@needs_caffe
def test_caffes_own_reason_is_shown(cli, workshop, model):
    solver = write_solver(type='"Lion"')
    assert "Unknown solver type: Lion" in cli(*TRAIN, solver, status=1).splitlines()[-1]
    edit("deploy.prototxt", "kernel_size: 2", "kernel_size: 2 round_mode: CEIL")
    assert "round_mode" in cli(
        "evaluate", *model, "--data", "val_db", "--engine", "caffe", status=1
    )


@needs_caffe
def test_a_diverged_caffe_is_stopped(cli, workshop):
    assert "diverged" in cli(
        *TRAIN,
        write_solver(base_lr=1e20, max_iter=10**8, snapshot=0),
        "--weights",
        "init.caffemodel",
        status=1,
    )


@needs_caffe
def test_an_interrupted_run_is_told_from_a_finished_one_and_resumes(cli, workshop):
    process = start(*PROGRAM, *TRAIN, write_solver(max_iter=10**8, snapshot=0))
    wait_for(process, "Iteration 3, lr")
    process.send_signal(signal.SIGTERM)
    assert "stopped early" in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert "Iteration 3, lr" in Path("solver.log").read_text()
    (state,) = saved_states("solver")
    Path("moved").mkdir()
    for path in Path().glob("solver_iter_*"):
        shutil.move(path, "moved")
    last = int(state.stem.rpartition("_")[2]) + 1
    cli(*TRAIN, write_solver(max_iter=last), "--snapshot", "moved" / state)
    assert Path(f"solver_iter_{last}.caffemodel").exists()


@pytest.fixture
def bvlc_with_gpus(monkeypatch):
    """It has four, and answers a training on several as BVLC's source does."""

    def install(nccl):
        fatal = "F0101 caffe.cpp:254] Multi-GPU execution not available - rebuild with USE_NCCL"
        cases = [
            """time) echo 'has no field named "fix_crop"'; exit 1;;""",
            "device_query) [ ${2#--gpu=} -lt 4 ];;",
            "train) ;;" if nccl else f'train) echo "{fatal}"; exit 134;;',
        ]
        Path("bvlc").write_text(f'#!/bin/sh\ncase "$1" in {" ".join(cases)} esac\n')
        Path("bvlc").chmod(0o755)
        monkeypatch.setenv("CAFFE_BIN", "./bvlc")

    return install


REPRODUCE = ("reproduce", "--engine", "caffe", "--data", "photos", "--out", "run", "--depth", 11)


@pytest.mark.parametrize(
    ("nccl", "flags", "ending"),
    [
        (True, (), "-gpu 0,1,2,3"),
        (True, ("--gpu", "1,3"), "-gpu 1,3"),
        (True, ("--gpu", "none"), "_bvlc.prototxt"),
        (False, (), "-gpu 0"),
    ],
)
def test_reproduce_takes_the_gpus_that_caffe_can_join(
    cli, photos, bvlc_with_gpus, nccl, flags, ending
):
    bvlc_with_gpus(nccl)
    assert f"{ending}\n" in cli(*REPRODUCE, *flags, "--dry-run")


def test_gpus_that_caffe_lacks_or_cannot_join_are_refused_at_once(cli, workshop, bvlc_with_gpus):
    bvlc_with_gpus(nccl=False)
    assert "Build it with USE_NCCL" in cli(*REPRODUCE, "--gpus", 4, status=1)
    assert not Path("run/data").exists()
    for command in ("train", "check"):
        flags = (command, *TRAIN[1:], "solver.prototxt", "--gpu")
        assert "Build it with USE_NCCL" in cli(*flags, "0,1", status=1)
        assert "--gpu asks for GPU 7" in cli(*flags, "7", status=1)


@needs_caffe
@pytest.mark.parametrize("flags", [(), ("--gpu", "none")])
def test_a_solver_for_a_gpu_runs_on_the_cpu_and_is_not_touched(cli, workshop, flags):
    solver = write_solver(solver_mode="GPU", snapshot_prefix=None)
    written = Path(solver).read_text()
    assert "Training on the CPU, although" in cli(*TRAIN, solver, *flags)
    assert Path("solver_iter_12.caffemodel").exists() and Path(solver).read_text() == written


@needs_caffe
@pytest.mark.parametrize(("prefix", "stem"), [('"out/"', "out/solver"), (None, "solver")])
def test_caffe_names_its_snapshots_as_the_torch_engine_does(cli, workshop, prefix, stem):
    cli(*TRAIN, write_solver(snapshot_prefix=prefix, max_iter=6), "--snapshot", "latest")
    log = cli(*TRAIN, write_solver(snapshot_prefix=prefix), "--snapshot", "latest")
    assert "solver_iter_6.solverstate" in log.partition("Resuming from")[2].splitlines()[0]
    assert len(saved_states(stem)) == 2


@needs_caffe
def test_a_shell_that_silences_caffe_does_not_hide_its_end(cli, workshop, monkeypatch):
    monkeypatch.setenv("GLOG_minloglevel", "2")
    assert "Optimization Done." in cli(*TRAIN, "solver.prototxt")
