"""The torch engine's training against real Caffe's."""

import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    CAFFE,
    DATA,
    add_randomness,
    each_engine,
    edit,
    layer,
    needs_caffe,
    needs_data,
    run,
    snapshot,
    write_solver,
)
from recorded import assert_as_in_caffe
from trainings import FP32, TIED, assert_same_training, figures

from placesvgg_caffe import read_weights
from placesvgg_caffe.engines.torch.fast import factors, pieces
from placesvgg_caffe.engines.torch.training.gradients import Gradients
from placesvgg_caffe.formats.log import read_log

SOLVERS = {
    "step": {},
    "fixed": {"lr_policy": '"fixed"', "average_loss": 4},
    "exp": {"lr_policy": '"exp"', "gamma": 0.9},
    "inv": {"lr_policy": '"inv"', "power": 0.75},
    "poly": {"lr_policy": '"poly"', "power": 2},
    "sigmoid": {"lr_policy": '"sigmoid"', "gamma": 0.4},
    "multistep": {"lr_policy": '"multistep"', "stepvalue": [3, 3, 9]},
    "clipped": {"clip_gradients": 1.5, "test_initialization": "false", "test_iter": 3},
    "l1": {"regularization_type": '"L1"'},
    "nesterov": {"type": '"Nesterov"'},
    "old nesterov": {"solver_type": "NESTEROV"},
    "adagrad": {"type": '"AdaGrad"', "momentum": None, "base_lr": 0.002},
    "rmsprop": {"type": '"RMSProp"', "momentum": None, "base_lr": 0.0002},
    "tuned rmsprop": {"solver_type": "RMSPROP", "momentum": 0, "rms_decay": 0.9, "delta": 0.1},
    "adam": {"type": '"Adam"', "base_lr": 0.001},
    "tuned adam": {"type": '"Adam"', "momentum2": 0.9, "delta": 0.01, "clip_gradients": 1.5},
    "adadelta": {"type": '"AdaDelta"', "base_lr": 1, "momentum": 0.95, "delta": 1e-6},
}


RELU = 'layer { name: "relu1"'
NETS = {
    "batch norm": (
        RELU,
        layer("BatchNorm", "bn", "conv1", "conv1")
        + layer("Scale", "sc", "conv1", "conv1", "scale_param { bias_term: true }")
        + RELU,
    ),
    "second loss": (
        "# more",
        layer(
            "InnerProduct",
            "side",
            "fc6",
            extra='inner_product_param { num_output: 3 weight_filler { type: "xavier" } }',
        )
        + layer("SoftmaxWithLoss", "aux", "side label", extra="loss_weight: 0.3"),
    ),
    "shared weights": (
        "# more",
        layer("InnerProduct", "one", "fc6", extra=TIED)
        + layer("InnerProduct", "two", "one", extra=TIED)
        + layer("EuclideanLoss", "apart", "two fc6", extra="loss_weight: 0.01"),
    ),
    "unreached layer": (
        "# more",
        layer("InnerProduct", "idle", "fc6", extra=TIED)
        + 'layer { name: "hush" type: "Silence" bottom: "idle" }',
    ),
    "frozen layer": ("lr_mult: 0.5", "lr_mult: 0"),
    "mean file": ("mean_value: 120", 'mean_file: "train_db/mean.binaryproto"'),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_solver_settings_match_caffe(cli, workshop, name):
    assert_same_training(cli, name, **SOLVERS[name])


@pytest.mark.parametrize("name", NETS)
def test_nets_train_as_in_caffe(cli, workshop, name):
    edit("net.prototxt", *NETS[name])
    assert_same_training(cli, name)


@pytest.mark.parametrize("name", NETS)
def test_pieces_and_factors_train_as_in_caffe(cli, workshop, monkeypatch, name):
    monkeypatch.setattr(pieces, "_PIECE", 2 * 4 * 16 * 16)
    monkeypatch.setattr(factors, "_LARGE", 1)
    edit("net.prototxt", *NETS[name])
    assert_same_training(cli, name)


@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-6), ("bf16", 3e-3)])
def test_factors_of_several_devices_make_the_plain_updates(
    cli, workshop, monkeypatch, precision, bound
):
    add_randomness()
    settings = {"device_id": [0, 1], "random_seed": 3, "max_iter": 2}
    cli("train", "--solver", write_solver("plain", **settings), "--precision", precision)
    monkeypatch.setattr(factors, "_LARGE", 1)
    monkeypatch.setattr(factors, "_CPU_PIECE", 500)
    cli("train", "--solver", write_solver("fast", **settings), "--precision", precision)
    found, expected = snapshot("fast_iter_2"), snapshot("plain_iter_2")
    assert not np.array_equal(found, expected)
    np.testing.assert_allclose(found, expected, atol=bound)


def test_image_data_layer_matches_caffe(cli, workshop):
    photos = sorted(Path("photos").glob("train/*/*.png"), key=lambda path: path.name)
    Path("list.txt").write_text(
        "".join(f"{p.relative_to('photos')} {i % 3}\n" for i, p in enumerate(photos))
    )
    edit("net.prototxt", '"Data"', '"ImageData"')
    for source in ("train_db", "val_db"):
        listed = 'image_data_param { source: "list.txt" root_folder: "photos/"'
        listed += " new_height: 14 new_width: 18"
        edit("net.prototxt", f'data_param {{ source: "{source}" backend: LMDB', listed)
    assert_same_training(cli, "image data")


@needs_caffe
@pytest.mark.parametrize("kind", ["step", "adagrad", "rmsprop", "adam", "adadelta"])
def test_each_engine_resumes_from_the_other(cli, workshop, kind):
    solver = partial(write_solver, **SOLVERS[kind])
    # Six iterations read the database twice exactly, so Caffe's rewinding changes nothing.
    edit("net.prototxt", "batch_size: 5", "batch_size: 7")
    start = ["--weights", "init.caffemodel"]
    cli("train", "--solver", solver("ours"), *start, *FP32)
    run(CAFFE / "caffe", "train", "--solver", solver("caffe"), *start)
    run(
        CAFFE / "caffe",
        "train",
        "--solver",
        solver("a"),
        "--snapshot",
        "ours_iter_6.solverstate",
    )
    cli("train", "--solver", solver("b"), "--snapshot", "caffe_iter_6.solverstate", *FP32)
    for name in "ab":
        np.testing.assert_allclose(
            snapshot(f"{name}_iter_12"), snapshot("caffe_iter_12"), atol=2e-6, rtol=2e-6
        )


@needs_data
@pytest.mark.parametrize(("recorded", "devices"), [("np1", ""), ("np2", "device_id: [0, 1]")])
def test_one_process_matches_the_forks_recorded_run(cli, recorded, devices):
    for name in ("train_val.prototxt", "train_lmdb", "val_lmdb"):
        Path(name).symlink_to(DATA / "fork" / name)
    Path("solver.prototxt").write_text(
        (DATA / f"fork/solver_{recorded}.prototxt").read_text() + devices
    )
    log = cli(
        "train", "--solver=solver.prototxt", f"--weights={DATA}/fork/init_iter_0.caffemodel", *FP32
    )
    expected = snapshot(DATA / f"fork/{recorded}_iter_12")
    np.testing.assert_allclose(snapshot(f"{recorded}_iter_12"), expected, atol=1e-6, rtol=0)
    assert f"Effective batch: {16 if devices else 8} " in log
    theirs = figures((DATA / f"fork/{recorded}.log").read_text())
    assert figures(log)[0] == theirs[0]
    np.testing.assert_allclose(figures(log)[1], theirs[1], rtol=1e-4)


@needs_data
def test_resumes_a_state_with_legacy_shapes(cli, workshop):
    source = DATA / "caffe/trained/lenet_v1"
    shutil.copyfile(source / "lenet_train_test.prototxt", "net.prototxt")
    cli("pack", "photos/train", "digits", "--size", 28, "--encode", "png")
    text = re.sub(r'source: ".*"', 'source: "digits"', Path("net.prototxt").read_text())
    Path("net.prototxt").write_text(text.replace("scale:", "force_gray: true scale:"))
    solver = write_solver(max_iter=10001, test_iter=None, stepsize=20000)
    cli("train", "--solver", solver, "--snapshot", source / "lenet_iter_10000.solverstate")
    assert (
        0
        < np.abs(snapshot("solver_iter_10001") - snapshot(source / "lenet_iter_10000")).max()
        < 0.1
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_learns_and_says_where(cli, workshop, precision):
    log = cli(
        "train", "--solver", write_solver(max_iter=30, random_seed=0), "--precision", precision
    )
    assert re.search(rf"Training on .* in {'bfloat16' if precision == 'bf16' else 'float32'}", log)
    assert read_log(Path("solver.log")).tests["accuracy"][30] == 1
    assert all(re.match(r"[IW]\d{4} [\d:.]+ +\d+ \S+:\d+\] ", line) for line in log.splitlines())


@each_engine
def test_test_and_time_commands(cli, workshop, engine):
    flags = ["-model", "net.prototxt", "-weights=init.caffemodel", "-iterations", "3"]

    def logged(log):
        lines = re.findall(r"\] ((?:Batch \d, )?\w+)(?: =|:) ([\d.]+)(?: \(.*)?\n", log)[-9:]
        return {f"{number} {name}": float(value) for number, (name, value) in enumerate(lines)}

    ours = logged(cli("test", *flags, "--engine", engine))
    assert_as_in_caffe(
        "test", ours, lambda: logged(run(CAFFE / "caffe", "test", *flags)), rtol=1e-4
    )
    timing = cli("time", "-model", "net.prototxt", "-iterations", 2, "--engine", engine)
    assert "conv1\tbackward: " in timing and "Average Forward pass: " in timing


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"type": '"Lion"'}, "the Lion solver"),
        ({"type": '"RMSProp"'}, "the RMSProp solver takes no momentum"),
        ({"type": '"Adam"', "momentum2": 1}, "needs a momentum2 from 0 to below 1"),
    ],
)
def test_what_a_solver_cannot_take_is_named(cli, workshop, settings, cause):
    assert cause in cli("train", "--solver", write_solver(**settings), status=1)


def test_a_solver_with_two_histories_resumes_exactly_and_from_no_other(cli, workshop):
    adam = SOLVERS["adam"]
    for name, settings in (("whole", adam), ("sgd", {})):
        cli("train", "--solver", write_solver(name, **settings))
    resume = ("train", "--solver", write_solver("rest", **adam), "--snapshot")
    assert "another type of solver" in cli(*resume, "sgd_iter_6.solverstate", status=1)
    cli(*resume, "whole_iter_6.solverstate")
    assert np.array_equal(snapshot("rest_iter_12"), snapshot("whole_iter_12"))


def test_out_of_memory_advice_keeps_the_batch(cli, workshop, monkeypatch):
    edit("net.prototxt", "batch_size: 5", "batch_size: 6")
    monkeypatch.setattr(
        Gradients, "accumulate", lambda *_, **__: torch.empty(1 << 60, dtype=torch.uint8)
    )
    message = cli("train", "--solver", "solver.prototxt", status=1)
    assert "out of memory" in message and "batch_size: 3" in message and "iter_size: 4" in message


def test_bfloat16_trains_layers_that_share_with_the_last_one(cli, workshop):
    square = 'inner_product_param { num_output: 3 weight_filler { type: "xavier" } }'
    shared = [('"w1"', '"b1"'), ('"w2"', '"b1"'), ('"w2"', '"b2"')]
    text, below = "", "fc8"
    for number, (weight, bias) in enumerate(shared):
        names = f"param {{ name: {weight} }} param {{ name: {bias} }}"
        text += layer("InnerProduct", f"tied{number}", below, extra=f"{names} {square}")
        below = f"tied{number}"
    edit("net.prototxt", 'bottom: "fc8"', f'bottom: "{below}"')
    edit("net.prototxt", 'layer { name: "loss"', text + 'layer { name: "loss"')
    cli("train", "--solver", "solver.prototxt", "--precision", "bf16")
    weights = read_weights("solver_iter_12.caffemodel")
    assert np.array_equal(weights["tied1"][0], weights["tied2"][0]) and weights["tied0"][1].any()
