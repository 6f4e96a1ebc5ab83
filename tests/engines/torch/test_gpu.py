"""A GPU against the CPU, which the other tests hold to Caffe. Where there is no real one, a
pretend one runs the same code."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import (
    PROGRAM,
    RUN_11,
    add_batch_norm,
    add_randomness,
    edit,
    evaluation,
    run,
    saved_states,
    snapshot,
    write_solver,
)

from placesvgg_caffe import load_model
from placesvgg_caffe.engines.torch.fast import factors
from placesvgg_caffe.engines.torch.training.parameters import Parameters

FP32 = ("--precision", "fp32")


@pytest.fixture
def any_gpu(request):
    if not torch.cuda.is_available():
        request.getfixturevalue("gpus")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"type": '"Nesterov"', "clip_gradients": 1.5},
        {"device_id": [0, 1], "average_loss": 3},
        {"type": '"Adam"', "delta": 0.01},
    ],
    ids=["sgd", "clipped", "replicas", "adam"],
)
def test_float32_training_is_the_cpus(cli, workshop, any_gpu, monkeypatch, settings):
    monkeypatch.setattr(factors, "_LARGE", 100)  # fc6, but not fc8
    add_batch_norm()
    edit("net.prototxt", "} # TRAIN", "crop_size: 12 mirror: true }")
    edit("net.prototxt", "} # TEST", "crop_size: 12 }")
    settings = settings | {"random_seed": 1}
    on_cpu = cli("train", "--solver", write_solver("cpu", **settings), "--gpu", "none", *FP32)
    on_gpu = cli("train", "--solver", write_solver("gpu", **settings), *FP32)
    assert "on the CPU" in on_cpu and "on GPU 0" in on_gpu
    np.testing.assert_allclose(snapshot("gpu_iter_12"), snapshot("cpu_iter_12"), 1e-5, 1e-5)


@pytest.mark.parametrize("flags", [[], ["--compile"]] if torch.cuda.is_available() else [[]])
def test_bfloat16_training_learns(cli, workshop, any_gpu, flags):
    add_randomness()
    solver = write_solver(max_iter=60, stepsize=30, random_seed=0)
    log = cli("train", "--solver", solver, "--precision", "bf16", *flags)
    assert "on GPU 0" in log and log.split("accuracy = ")[-1].startswith("1\n")


@pytest.mark.parametrize("mean", ["110,120,130", "train_db/mean.binaryproto"])
def test_ten_views_are_the_cpus(cli, model, any_gpu, mean):
    flags = [*model, "--mean", mean, "--data", "photos/train", "--batch-size", 4]
    on_gpu, on_cpu = evaluation(cli, *flags), evaluation(cli, *flags, "--gpu", "none")
    assert "GPU 0" in on_gpu["protocol"]["engine"] and "CPU" in on_cpu["protocol"]["engine"]
    np.testing.assert_allclose(on_gpu["scores"], on_cpu["scores"], atol=1e-5)


def test_heat_maps_are_the_cpus(cli, model, any_gpu):
    for gpu in ("0", "none"):
        cli("predict", *model, "photos/val/city/0.png", "--heatmap", gpu, "--gpu", gpu)
    on_gpu, on_cpu = (cv2.imread(f"{gpu}/0_heatmap.jpg").astype(int) for gpu in ("0", "none"))
    assert np.abs(on_gpu - on_cpu).mean() < 1


def test_every_other_command_runs_there(cli, model, any_gpu):
    net = ["--model", "net.prototxt", "--weights", "init.caffemodel", "--iterations", 2]
    for command in ("test", "time"):
        assert "on GPU 0" in cli(command, *net)
        assert "on the CPU" in cli(command, *net, "--gpu", "none")
    assert "on GPU 0" in cli("transfer", *model, "--data", "photos", "--svm-c", 1)
    assert "within" in cli("export", *model, "--out", "model.pt2", "--gpu", 0)
    files = ("deploy.prototxt", "init.caffemodel")
    found = [
        load_model(*files, mean=[100], scale=0.02, gpu=gpu).features("photos/val/city/0.png")
        for gpu in (0, "none")
    ]
    np.testing.assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize(("flag", "place"), [("1", "GPU 1"), ("none", "the CPU")])
def test_reproduce_keeps_to_the_device_that_it_is_given(cli, photos, gpus, flag, place):
    gpus.count = 2
    assert f"Training on {place}" in cli(*RUN_11, "--gpu", flag)
    assert place in json.loads(Path("run/results.json").read_text())["vgg11"]["protocol"]["engine"]
    assert f"--gpu={flag}" in cli(*RUN_11, "--gpu", flag, "--dry-run")


def test_float32_is_not_tf32(cli, workshop, any_gpu):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    cli("train", "--solver", write_solver(max_iter=1), *FP32)
    assert not torch.backends.cuda.matmul.allow_tf32 and not torch.backends.cudnn.allow_tf32


def test_an_iteration_that_does_not_display_reads_nothing_back(cli, workshop, gpus, monkeypatch):
    add_randomness()
    add_batch_norm()
    update, waits, operations = Parameters.update, [], set()

    def noting(*arguments):
        gpus.calls.clear()
        update(*arguments)
        operations.add(tuple(gpus.calls))
        waits.append(len(gpus.waits))
        gpus.waits.clear()

    monkeypatch.setattr(Parameters, "update", noting)
    intervals = {"display": 7, "test_interval": 10, "snapshot": 12, "max_iter": 20}
    cli("train", "--solver", write_solver(clip_gradients=1, device_id=[0, 1], **intervals))
    assert [iteration for iteration, count in enumerate(waits) if count] == [0, 7, 10, 12, 14]
    # A few for each of the net's four sets of multipliers and precision, however many layers.
    (names,) = operations
    assert sum(name.startswith("_foreach") for name in names) <= 4 * 7
    assert not {"add_", "sub_", "copy_"} & set(names)


def test_a_gpu_has_its_next_batch_before_the_host_waits_for_one(cli, model, gpus):
    gpus.uploads = gpus.waits  # so that they are listed in one order
    cli("evaluate", *model, "--data", "photos/val", "--batch-size", 2)
    batch = (torch.uint8, (2, 21, 21, 3))
    assert gpus.waits[gpus.waits.index(batch) :] == [batch, batch, "event", batch, "event", "event"]


@pytest.mark.parametrize("change", [{"snapshot": 40}, {"snapshot": 0}])
def test_a_diverged_run_stops_before_it_writes_a_snapshot(cli, workshop, gpus, change):
    settings = {"base_lr": 1e4, "display": 0, "test_iter": None, "max_iter": 90, "random_seed": 0}
    solver = write_solver(**settings, **change)
    messages = [
        cli("train", "--solver", solver, "--gpu", gpu, *FP32, status=1).splitlines()[-1]
        for gpu in ("0", "none")
    ]
    assert messages[0] == messages[1] and "the loss is not finite" in messages[0]
    assert not saved_states("solver")


def test_two_gpus_make_the_updates_of_one(cli, workshop, gpus_in_children):
    add_batch_norm()
    settings = {"device_id": [0, 1, 2, 3], "random_seed": 5}
    cli("train", "--solver", write_solver("one", **settings), "--gpu", "none", *FP32)
    gpus_in_children(2)
    log = run(*PROGRAM, "train", "--solver", write_solver("two", **settings), "--gpu=all", *FP32)
    assert "on GPU 0 (pretend) in float32; processes: 2" in log
    np.testing.assert_allclose(snapshot("two_iter_12"), snapshot("one_iter_12"), 1e-5, 1e-5)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="NCCL needs two real GPUs")
def test_nccl_makes_the_updates_of_the_cpu(cli, workshop):
    settings = {"device_id": [0, 1], "random_seed": 5}
    cli("train", "--solver", write_solver("one", **settings), "--gpu", "none", *FP32)
    run(*PROGRAM, "train", "--solver", write_solver("two", **settings), "--gpu=0,1", *FP32)
    np.testing.assert_allclose(snapshot("two_iter_12"), snapshot("one_iter_12"), 1e-5, 1e-5)


def test_more_ranks_than_gpus_is_said_before_nccl_starts(workshop, gpus_in_children):
    gpus_in_children(1)
    said = run(*PROGRAM, "train", "--solver", "solver.prototxt", "--ranks", 2, status=1)
    assert "2 ranks need a GPU each, but have 1 between them" in said and "died" not in said
    assert not Path("solver.log").exists()
