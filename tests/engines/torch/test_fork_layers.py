"""Other forks' layers against their rewrites in real Caffe, and against the forks' formulas."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from fork_layers import OF_FORKS
from helpers import graph_of, in_caffe, input_layer, layer, random_weights
from recorded import assert_as_in_caffe

from placesvgg_caffe import write_weights
from placesvgg_caffe.engines.torch.module import Net, lower, tensors_of
from placesvgg_caffe.formats.prototxt import render
from placesvgg_caffe.net.matching import initialise
from placesvgg_caffe.net.stock import in_stock_layers

CPU = torch.device("cpu")
# Each bottom that a layer may ask for, made of the one input.
BOTTOMS = {
    "a": layer("Power", "a", "x", extra="power_param { scale: 4 }"),
    "b": layer("TanH", "b", "x"),
    "gates": layer("Pooling", "gates", "x", extra="pooling_param { global_pooling: true }"),
    "rows": layer("Reduction", "rows", "x", extra="reduction_param { axis: 2 }"),
}


def run(graph, weights, x, diff=None):
    tensors = tensors_of(graph, deepcopy(weights), CPU)
    given = torch.tensor(x, requires_grad=True)
    y = Net(lower(graph, tensors)).requires_grad_()({"x": given})[0][graph.layers[-1].tops[0]]
    if diff is not None:
        y.backward(torch.tensor(diff))
    return y.detach().numpy(), given.grad, tensors


@pytest.mark.parametrize("kind", OF_FORKS)
def test_a_layer_matches_its_rewrite_in_caffe(tmp_path, kind):
    ours, folders = {}, []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(3, 6, *rng.integers(6, 12, 2))).astype(np.float32)
        bottoms, settings = OF_FORKS[kind](rng)
        is_in_place = seed % 2 and kind in ("BatchNorm", "BN", "Clip", "ReLU6", "Swish")
        top = bottoms if is_in_place else "y"
        text = input_layer(x=x.shape) + "".join(BOTTOMS[name] for name in bottoms.split())
        graph = graph_of(text + layer(kind, "y", bottoms, top, settings))
        weights = random_weights(graph, seed)
        diff = rng.normal(size=graph.shapes[top]).astype(np.float32)
        ours[f"{seed} blob/{top}"], ours[f"{seed} diff/x"], _ = run(graph, weights, x, diff)

        net, stock = in_stock_layers(graph, weights)
        folders.append(tmp_path / str(seed))
        folders[-1].mkdir()
        (folders[-1] / "net.prototxt").write_text("force_backward: true\n" + render(net))
        write_weights(folders[-1] / "weights.caffemodel", stock)
        np.savez(folders[-1] / "in.npz", **{"train": False, "blob/x": x, f"diff/{top}": diff})

    def theirs():
        answers = in_caffe(*folders)
        return {key: answers[int(key.split()[0])][key.split()[1]] for key in ours}

    assert_as_in_caffe(f"fork {kind}", ours, theirs, rtol=1e-4, atol=2e-5)


X = np.random.default_rng(0).normal(2, 3, (4, 6, 5, 5)).astype(np.float32)
SPACE = (0, 2, 3)


def one_layer(kind, settings="", phase="TEST"):
    return graph_of(input_layer(x=X.shape) + layer(kind, "y", "x", extra=settings), phase)


def test_channels_are_shuffled_as_in_shufflenet():
    y, _, _ = run(one_layer("ShuffleChannel", "shuffle_channel_param { group: 2 }"), {}, X)
    assert np.array_equal(y, X[:, [0, 3, 1, 4, 2, 5]])


def test_ceil_mode_false_pools_as_pytorch_does():
    graph = one_layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }")
    assert np.array_equal(run(graph, {}, X)[0], torch.max_pool2d(torch.tensor(X), 2))


def standardised_and_scaled(weight, bias):
    unit = (X - X.mean(SPACE, keepdims=True)) / np.sqrt(X.var(SPACE, keepdims=True) + 1e-5)
    return unit, unit * weight.reshape(-1, 1, 1) + bias.reshape(-1, 1, 1)


def test_bn_trains_by_the_forks_formula():
    graph = one_layer("BN", "bn_param { momentum: 0.8 }", "TRAIN")
    weights, diff = random_weights(graph), np.cos(X)
    slope, bias, mean, variance = weights["y"]
    y, gradient, tensors = run(graph, weights, X, diff)
    unit, expected = standardised_and_scaled(slope, bias)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    after = tensors["y"]
    np.testing.assert_allclose(after[0].grad[0], (diff * unit).sum(SPACE), atol=1e-4)
    np.testing.assert_allclose(after[1].grad[0], diff.sum(SPACE), atol=1e-4)
    np.testing.assert_allclose(after[2], 0.8 * mean + 0.2 * X.mean(SPACE), rtol=1e-5)
    np.testing.assert_allclose(after[3], 0.8 * variance + 0.2 * X.var(SPACE), rtol=1e-5)
    inner = diff - diff.mean(SPACE, keepdims=True) - unit * (diff * unit).mean(SPACE, keepdims=True)
    factor = slope / np.sqrt(X.var(SPACE) + 1e-5)
    np.testing.assert_allclose(gradient, inner * factor.reshape(-1, 1, 1), atol=1e-5)


def test_a_frozen_bn_neither_learns_nor_gathers():
    graph = one_layer("BN", "param { lr_mult: 1 } bn_param { frozen: true }", "TRAIN")
    weights = random_weights(graph)
    y, _, tensors = run(graph, weights, X)
    assert not any(param.lr_mult for param in graph.params)
    assert np.array_equal(tensors["y"][2], weights["y"][2])
    assert np.array_equal(y, run(one_layer("BN"), weights, X)[0])


def test_nvcaffes_batch_norm_starts_from_its_first_batch():
    settings = "batch_norm_param { scale_bias: true moving_average_fraction: 0.9 }"
    graph = one_layer("BatchNorm", settings, "TRAIN")
    y, _, tensors = run(graph, initialise(graph, {}, 0), X)
    np.testing.assert_allclose(y, standardised_and_scaled(np.ones(6), np.zeros(6))[1], atol=1e-5)
    first = {"y": [tensor.detach().numpy() for tensor in tensors["y"]]}
    np.testing.assert_allclose(first["y"][1], X.var(SPACE, ddof=1), rtol=1e-5)
    second = run(graph, first, X + 10)[2]["y"]
    np.testing.assert_allclose(second[0], X.mean(SPACE) + 1, rtol=1e-5)
