"""Jobs of several processes, under each launcher."""

import json
import os
import re
import signal
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    DATA,
    PROGRAM,
    ROOT,
    add_batch_norm,
    add_randomness,
    edit,
    mpirun,
    needs_data,
    needs_mpi,
    run,
    snapshot,
    start,
    wait_for,
    write_solver,
)
from launchers import srun

from placesvgg_caffe.engines.torch.training import gradients

FP32 = ("--precision", "fp32")


@needs_data
@needs_mpi
def test_mpirun_matches_the_forks_recorded_run():
    for name in ("train_val.prototxt", "train_lmdb", "val_lmdb", "solver_np2.prototxt"):
        Path(name).symlink_to(DATA / "fork" / name)
    weights = DATA / "fork/init_iter_0.caffemodel"
    log = run(
        *mpirun(2),
        *PROGRAM,
        "train",
        "--solver",
        "solver_np2.prototxt",
        "--weights",
        weights,
        *FP32,
    )
    np.testing.assert_allclose(
        snapshot("np2_iter_12"), snapshot(DATA / "fork/np2_iter_12"), atol=1e-6, rtol=0
    )
    assert log.count("Optimization Done.") == 1


@pytest.mark.parametrize("processes", [2, 4])
def test_four_devices_make_the_same_updates_on_any_number_of_processes(cli, workshop, processes):
    add_randomness()
    add_batch_norm()
    settings = {"device_id": [0, 1, 2, 3], "random_seed": 5}
    alone = cli("train", "--solver", write_solver("one", **settings), *FP32)
    shared = run(
        *PROGRAM, "train", "--solver", write_solver("many", **settings), "--ranks", processes, *FP32
    )
    np.testing.assert_allclose(
        snapshot("many_iter_12"), snapshot("one_iter_12"), atol=2e-6, rtol=2e-6
    )
    assert "Effective batch: 40 " in alone and "Effective batch: 40 " in shared


def test_resume_is_exact_on_two_ranks_under_torchrun_and_srun(workshop):
    add_randomness()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    run(*torchrun, "-m", "placesvgg_caffe", "train", "--solver", write_solver("whole"))
    resume = [
        *PROGRAM,
        "train",
        "--solver",
        write_solver("rest"),
        "--snapshot",
        "whole_iter_6.solverstate",
    ]
    step = {
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_TASKS_PER_NODE": "2",
        "SLURM_JOB_ID": str(port),
    }
    ranks = [
        start(*resume, env=os.environ | step | {"SLURM_PROCID": n, "SLURM_LOCALID": n})
        for n in "01"
    ]
    assert [(rank.communicate()[1] != "", rank.returncode) for rank in ranks] == [
        (True, 0),
        (False, 0),
    ]
    assert np.array_equal(snapshot("rest_iter_12"), snapshot("whole_iter_12"))


def test_one_process_commands_refuse_a_launcher(cli, monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    assert "runs as one process" in cli("pack", "a", "b", status=1)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the other rank through /proc")
def test_a_dead_rank_ends_the_job(workshop):
    process = start(
        *PROGRAM, "train", "--solver", write_solver(max_iter=10**6, snapshot=0), "--ranks", 2
    )
    wait_for(process, "Iteration 3, lr")
    os.kill(
        int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), signal.SIGKILL
    )
    assert "another rank has died" in process.communicate(timeout=120)[1]
    assert process.returncode == 1


@needs_mpi
def test_ranks_evaluate_each_image_once(cli, model):
    for command, flag, name in (("evaluate", "--scores", "npy"), ("features", "--out", "npz")):
        common = [command, *model, "--data", "photos/train", "--batch-size", 4]
        report = ["--json", "two.json"] if command == "evaluate" else []
        cli(*common, flag, f"one.{name}")
        run(*mpirun(2), *PROGRAM, *common, flag, f"two.{name}", *report)
    assert json.loads(Path("two.json").read_text())["images"] == 21
    np.testing.assert_allclose(np.load("two.npy"), np.load("one.npy"), atol=1e-6)
    for key in ("features", "labels"):
        np.testing.assert_allclose(np.load("two.npz")[key], np.load("one.npz")[key], atol=1e-6)


def test_gradients_travel_while_the_layers_below_go_backwards(monkeypatch):
    monkeypatch.setattr(gradients, "_BUCKET", 5)
    order = []
    group = SimpleNamespace(size=2, start_adding=lambda part: order.append(len(part)) or part.neg_)
    leaves = [torch.ones(size, requires_grad=True) for size in (2, 6, 3, 4)]
    summed = gradients.Gradients(leaves, torch.device("cpu"), group)
    for is_last in (False, True):
        value = torch.ones(())
        for number, leaf in enumerate(leaves):
            value = value * leaf.mean()
            value.register_hook(lambda _, number=number: order.append(f"layer {number}"))
        order.clear()
        summed.accumulate(value, first=not is_last, last=is_last)
        assert len(order) == 4 + 3 * is_last
    assert order == ["layer 3", "layer 2", 7, "layer 1", 6, "layer 0", 2]
    summed.finish()
    assert [part.sum().item() for part in summed.sums] == pytest.approx([-2] * 4)


def test_ranks_send_no_pickles():
    for path in (ROOT / "placesvgg_caffe").rglob("*.py"):
        assert not re.search(r"_object(_list)?\(|import pickle", path.read_text()), path


SLOW_DISK = """import os, time
sync = os.fsync
os.fsync = lambda descriptor: time.sleep(1) or sync(descriptor)"""


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_a_rank_with_a_bad_image_stays_until_the_snapshot_is_written(workshop, tmp_path, phase):
    photos = sorted(Path("photos/train").glob("*/*")) * 2
    Path("bad.png").write_bytes(b"not an image")
    photos[35 if phase == "TRAIN" else 21] = "bad.png"  # in rank 1's batch of a later round
    Path("list.txt").write_text("".join(f"{path} {n % 3}\n" for n, path in enumerate(photos)))
    database = "train_db" if phase == "TRAIN" else "val_db"
    listed = 'image_data_param { source: "list.txt" new_height: 16 new_width: 16'
    edit("net.prototxt", f'data_param {{ source: "{database}" backend: LMDB', listed)
    data = f'top: "data" top: "label" include {{ phase: {phase}'
    edit("net.prototxt", f'"Data" {data}', f'"ImageData" {data}')
    Path("sitecustomize.py").write_text(SLOW_DISK)
    job = os.environ | {"PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path)}
    command = [*PROGRAM, "train", "--solver", write_solver(snapshot=0), "--gpu", "none"]
    first, second = (start(*command, env=job | srun(rank, 2, rank, "2")) for rank in (0, 1))
    assert "bad.png is unreadable" in second.communicate(timeout=120)[1]
    assert Path(f"solver_iter_{1 if phase == 'TRAIN' else 6}.solverstate").exists()
    assert "rank 1 says: image" in first.communicate(timeout=120)[1]
    assert first.returncode == second.returncode == 1


def test_ranks_with_different_solvers_stop_before_anything_is_written(workshop, tmp_path):
    job = os.environ | {"TMPDIR": str(tmp_path)}
    solvers = [write_solver("a"), write_solver("b", base_lr=0.5)]
    ranks = [
        start(*PROGRAM, "train", "--solver", solver, env=job | srun(rank, 2, rank, "2"))
        for rank, solver in enumerate(solvers)
    ]
    assert all("different nets or solvers" in rank.communicate(timeout=120)[1] for rank in ranks)
    assert not Path("a.log").exists()
