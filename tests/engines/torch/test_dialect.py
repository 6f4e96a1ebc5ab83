"""What only the torch dialect has, against PyTorch's own versions and against formulas."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    PROGRAM,
    add_batch_norm,
    edit,
    graph_of,
    input_layer,
    layer,
    run,
    snapshot,
    write_solver,
)
from torch.nn import functional

from placesvgg_caffe import read_weights
from placesvgg_caffe.data.run_inputs import open_run
from placesvgg_caffe.engines.torch.devices import Device
from placesvgg_caffe.engines.torch.fast import narrow, rewrites
from placesvgg_caffe.engines.torch.inputs import feed
from placesvgg_caffe.engines.torch.module import Net, lower
from placesvgg_caffe.engines.torch.training.fused import Many
from placesvgg_caffe.engines.torch.training.rules import RULES, Update
from placesvgg_caffe.net import messages
from placesvgg_caffe.net.fillers import fill
from placesvgg_caffe.net.solver import learning_rate, read_solver

MUON = 'type: "Muon" warmup_iter: 3 statistics_iter: 2 muon_lr_mult: 0.5 muon_weight_decay: 0.1'


def add_scaled_batch_norm():
    add_batch_norm()
    relu = 'layer { name: "relu1"'
    scale = layer("Scale", "scale", "conv1", "conv1", "scale_param { bias_term: true }")
    edit("net.prototxt", relu, scale + relu)


def augment(settings="jitter: 0.3 mixup: 0.5"):
    edit("net.prototxt", 'top: "label"', 'top: "label" top: "partner"')
    edit("net.prototxt", "0.02 } # TRAIN", f"0.02 {settings} }}")
    mixed = "include { phase: TRAIN } loss_param { label_smoothing: 0.1 }"
    plain = layer("SoftmaxWithLoss", "loss", "fc8 label")
    edit("net.prototxt", plain, layer("SoftmaxWithLoss", "loss", "fc8 label partner", extra=mixed))


@pytest.mark.parametrize("shape", [(8, 27), (24, 6)])
def test_muon_is_pytorchs(shape):
    torch.manual_seed(0)
    ours, history = torch.randn(shape), torch.zeros(shape)
    theirs = torch.nn.Parameter(ours.clone())
    reference = torch.optim.Muon([theirs], lr=0.05, weight_decay=0.2, momentum=0.9)
    solver = messages.Solver(momentum=0.9, muon_lr_mult=0.5, muon_weight_decay=0.1)
    for number in range(1, 6):
        theirs.grad = torch.randn(shape)
        tensors = map(Many, ([ours], [4 * theirs.grad], [history], []))
        update = Update(solver, number, 0.1, 2, 1 / 4, *tensors, is_rounded=False)
        ours -= RULES["MUON"].matrix_step(update).tensors[0]
        reference.step()
    # PyTorch orthogonalises in bfloat16. One step moves a weight by some 0.01.
    assert torch.allclose(ours, theirs, atol=0.003)


def test_the_loss_is_pytorchs_for_mixed_and_smoothed_labels():
    text = input_layer(a=(5, 4), b=(5,), c=(5, 2))
    text += layer("SoftmaxWithLoss", "loss", "a b c", extra="loss_param { label_smoothing: 0.2 }")
    scores, labels, shares = torch.randn(5, 4), torch.tensor([0, 3, 1, 1, 2]), torch.rand(5, 1)
    partners = torch.cat([labels.roll(1)[:, None], shares], 1)
    _, loss = Net(lower(graph_of(text, "TRAIN"), {}))({"a": scores, "b": labels, "c": partners})
    targets = functional.one_hot(labels).float()
    mixed = targets.lerp(targets.roll(1, 0), shares)
    assert torch.isclose(loss, functional.cross_entropy(scores, mixed, label_smoothing=0.2))


def first_batch():
    net = open_run(read_solver(Path("solver.prototxt")), (), None).train
    return next(feed(net, [0], 0, Device()))


def test_images_are_mixed_in_the_shares_that_the_loss_is_told(workshop):
    plain = first_batch()
    augment("mixup: 1")
    mixed = first_batch()
    others, shares = mixed["partner"].T
    assert torch.equal(others, plain["label"].roll(1)) and 0 < shares.min() < shares.max() <= 0.5
    expected = plain["data"].lerp(plain["data"].roll(1, 0), shares.view(-1, 1, 1, 1))
    assert torch.allclose(mixed["data"], expected)


def test_jitter_changes_each_images_contrast_and_brightness(workshop):
    plain = first_batch()["data"].flatten(1)
    augment("jitter: 0.25 mixup: 0")
    changed = first_batch()["data"].flatten(1)
    gains, shifts = np.array([np.polyfit(x, y, 1) for x, y in zip(plain, changed)]).T
    assert 0.01 < np.abs(gains - 1).max() <= 0.25 and len(set(gains)) == 5
    assert 0.01 < np.abs(shifts).max() <= 0.25 * 128 * 0.02


def test_the_rate_warms_up():
    solver = messages.Solver(base_lr=1, lr_policy="fixed", warmup_iter=4)
    assert [learning_rate(solver, n, 0)[0] for n in range(5)] == [0.25, 0.5, 0.75, 1, 1]


def test_a_dirac_layer_passes_its_input_on():
    filters = fill(messages.Filler(type="dirac"), (6, 4, 3, 3), np.random.default_rng(0))
    x = torch.randn(2, 4, 5, 5)
    y = functional.conv2d(x, torch.from_numpy(filters), padding=1)
    assert torch.equal(y[:, :4], x) and y[:, 4:].std() > 0.1


def test_batch_norm_with_its_scale_trains_as_the_two_layers(cli, workshop, monkeypatch):
    add_scaled_batch_norm()
    write_solver(random_seed=0)
    cli("train", "--solver", "solver.prototxt", "--precision", "fp32")
    fused = snapshot("solver_iter_12")
    monkeypatch.setattr(rewrites, "_scaling_at_once", list)
    cli("train", "--solver", "solver.prototxt", "--precision", "fp32")
    assert np.allclose(snapshot("solver_iter_12"), fused, atol=1e-4)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("shape", [(6, 8, 10, 16), (3, 5, 7, 6)])
def test_few_channels_are_normalised_as_by_pytorch(dtype, bound, shape):
    torch.manual_seed(0)
    x = (torch.randn(shape) + torch.arange(shape[3])).to(dtype, memory_format=torch.channels_last)
    leaves = [t.requires_grad_() for t in (x, torch.randn(shape[1]), torch.randn(shape[1]))]
    dy = torch.randn(shape) + x.detach() / 10
    assert narrow.suits(x)
    ours = narrow.Normalise.apply(*leaves, *narrow.statistics(x), 1e-3)
    theirs = functional.batch_norm(x.float(), None, None, *leaves[1:], training=True, eps=1e-3)
    found = ([y, *torch.autograd.grad(y, leaves, dy.to(dtype).to(y.dtype))] for y in (ours, theirs))
    for got, wanted in zip(*found):
        assert (got - wanted).norm() < bound * wanted.norm()


def test_the_last_statistics_are_those_of_plain_images(cli, workshop):
    add_batch_norm()
    edit(
        "net.prototxt",
        'type: "BatchNorm"',
        'type: "BatchNorm" batch_norm_param { moving_average_fraction: 0 }',
    )
    plain = first_batch()["data"]
    augment("jitter: 0.9 mixup: 1")
    cli("train", "--solver", write_solver(statistics_iter=1), "--precision", "fp32")
    weights = read_weights("solver_iter_12.caffemodel")
    outputs = functional.conv2d(plain, *map(torch.from_numpy, weights["conv1"]), padding=1)
    assert np.allclose(weights["bn"][1], outputs.var((0, 2, 3)), rtol=1e-4)


def test_ranks_and_a_gpu_give_the_weights_of_one_process(cli, workshop, request):
    add_scaled_batch_norm()
    augment()
    write_solver(extra=f"{MUON} device_id: [0, 1]", random_seed=0)
    command = ("train", "--solver", "solver.prototxt", "--precision", "fp32")
    cli(*command)
    alone = snapshot("solver_iter_12")
    run(*PROGRAM, *command, "--ranks", 2)
    assert np.allclose(snapshot("solver_iter_12"), alone, atol=1e-4)
    request.getfixturevalue("gpus")
    assert "GPU" in cli(*command, "--gpu", 0)
    assert np.allclose(snapshot("solver_iter_12"), alone, atol=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('top: "partner"', "", "third top"),
        ('bottom: "partner"', "", "no loss takes"),
        ("jitter: 0.3", "jitter: 30", "jitter must"),
        ("smoothing: 0.1", "smoothing: 10", "label_smoothing must"),
    ],
)
def test_half_an_edit_is_an_error(cli, workshop, old, new, said):
    augment()
    edit("net.prototxt", old, new)
    assert said in cli("train", "--solver", "solver.prototxt", status=1)
