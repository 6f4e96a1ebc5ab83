"""Each fast path against the layers as they are written."""

import numpy as np
import pytest
import torch
from helpers import graph_of, input_layer, layer, random_weights
from torch.multiprocessing.reductions import StorageWeakRef

from placesvgg_caffe.data.preparation import Preparation
from placesvgg_caffe.data.views import cut, standard_views
from placesvgg_caffe.engines.torch import scorer
from placesvgg_caffe.engines.torch.devices import Device
from placesvgg_caffe.engines.torch.fast import (
    frozen,
    kernels,
    pieces,
    rewrites,
    tiles,
    trunk,
    winograd,
)
from placesvgg_caffe.engines.torch.fast.stages import Stages
from placesvgg_caffe.engines.torch.module import Net, lower, tensors_of
from placesvgg_caffe.engines.torch.scorer import TorchScorer

CPU = torch.device("cpu")


def conv(name, below, width, settings="kernel_size: 3 pad: 1", relu=True):
    text = layer(
        "Convolution", name, below, extra=f"convolution_param {{ num_output: {width} {settings} }}"
    )
    return text + layer("ReLU", f"{name}_relu", name, name) * bool(relu)


def random_net(rng, crop):
    text, below = input_layer(data=(1, 3, *crop)), "data"
    for index in range(rng.integers(2, 7)):
        name, kind = f"n{index}", rng.integers(10)
        if kind < 4:
            text += conv(name, below, rng.choice([4, 64, 64]), relu=rng.random() < 0.8)
        elif kind < 6:
            odd = [
                "kernel_size: 5 pad: 2",
                "kernel_size: 1",
                "kernel_size: 3 pad: 2 dilation: 2",
                "kernel_size: 3 pad: 2",
                "kernel_size: 3 pad: 1 stride: 2",
                "kernel_size: 5 pad: 2 stride_h: 1 stride_w: 2",
                "kernel_h: 1 kernel_w: 3 pad_h: 0 pad_w: 1 bias_term: false",
            ]
            text += conv(name, below, rng.choice([6, 64]), rng.choice(odd))
            text += layer("LRN", f"{name}_lrn", name, name, "lrn_param { alpha: 1 }") * int(
                kind == 5
            )
        elif kind < 9:
            settings = [
                "kernel_size: 2 stride: 2",
                "kernel_size: 3 stride: 2 pad: 1",
                "pool: AVE kernel_size: 3 pad: 1",
            ]
            text += layer("Pooling", name, below, extra=f"pooling_param {{ {settings[kind - 6]} }}")
        else:
            text += conv(name, below, 4, relu=False) + layer("BatchNorm", f"bn{index}", name, name)
            text += layer("Scale", f"s{index}", name, name, "scale_param { bias_term: true }")
            text += conv(f"side{index}", name, 4) + layer(
                "Eltwise", f"sum{index}", f"{name} side{index}"
            )
            name = f"sum{index}"
            text += layer("ReLU", f"r{index}", name, name)
        below = name
    return text + layer("InnerProduct", "fc", below, extra="inner_product_param { num_output: 7 }")


def plain(graph, weights, images, views, crop):
    crops = torch.from_numpy(cut(images, views, crop)).permute(0, 3, 1, 2)
    blobs, _ = Net(lower(graph, tensors_of(graph, weights, CPU)))({"data": crops})
    return blobs["fc"].view(len(images), len(views), -1).numpy()


def fast(graph, weights, images, views, crop, dtype):
    as_they_are = Preparation(np.zeros((1, 1, 1)), 1, images.shape[1:3], crop, 3)
    scoring = TorchScorer(graph, weights, as_they_are, "fc", Device(), dtype)
    first, second = (scoring.start(images, views)() for _ in range(2))
    scoring.close()
    assert np.array_equal(first, second)  # a lone first image leaves nothing for the next
    return first


def error(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize("seed", range(40))
def test_shared_views_equal_plain_crops(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(trunk, "_PASS_VALUES", 1 << 14 + seed % 6)
    crop = tuple(rng.integers(17, 36, 2).tolist())
    size = tuple((crop + rng.choice([0, 1, 3, 4, 8, 16], 2)).tolist())
    graph = graph_of(random_net(rng, crop))
    weights = random_weights(graph, seed)
    images = rng.standard_normal((rng.integers(1, 4), *size, 3), np.float32)
    views = standard_views(size, crop, 10 if seed % 5 else 1)
    found = fast(graph, weights, images, views, crop, torch.float32)
    assert error(found, plain(graph, weights, images, views, crop)) < 1e-5


WIDE = input_layer(data=(4, 3, 26, 23)) + conv("a", "data", 256) + conv("b", "a", 256)
WIDE += layer("Pooling", "p", "b", extra="pooling_param { kernel_size: 2 stride: 2 }")
WIDE += conv("c", "p", 8) + layer(
    "InnerProduct", "fc", "c", extra="inner_product_param { num_output: 7 }"
)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("private_operators", [True, False])
def test_wide_layers_with_and_without_private_operators(
    monkeypatch, dtype, bound, private_operators
):
    monkeypatch.setattr(winograd, "_TILES_PER_THREAD", 16)  # several passes
    if not private_operators:
        monkeypatch.setattr(kernels, "_works", lambda: False)
    graph, views = graph_of(WIDE), standard_views((30, 30), (26, 23), 10)
    weights = random_weights(graph)
    images = np.random.default_rng(0).standard_normal((1, 30, 30, 3), np.float32)
    found = fast(graph, weights, images, views, (26, 23), dtype)
    assert error(found, plain(graph, weights, images, views, (26, 23))) < bound


@pytest.mark.parametrize("groups", [1, 4])
def test_one_convolution_takes_inputs_of_many_shapes(groups):
    torch.manual_seed(0)
    weight, bias = torch.randn(256 * groups, 64, 1, 1), torch.randn(256 * groups)
    convolve = kernels.Convolution(weight, bias, groups=groups)
    for height in (165, 12, 166, 48, 24, 165):
        x = torch.randn(1, 64 * groups, height, 1).contiguous(memory_format=torch.channels_last)
        expected = torch.conv2d(x, weight, bias, groups=groups)
        assert error(convolve(x).numpy(), expected.numpy()) < 1e-6


def test_sharing_computes_under_a_third_of_the_first_layer():
    graph = graph_of(input_layer(data=(1, 3, 224, 224)) + conv("a", "data", 4))
    layout = tiles.image_layout(
        1, (256, 256), standard_views((256, 256), (224, 224), 10), (224, 224)
    )
    _, _, after = tiles.shared_tiles(layout, graph.layers[1].window, 4)
    assert 2 * 256**2 < after.count < 0.3 * 10 * 224**2


@pytest.mark.parametrize("pad", [(1, 1), (0, 2)])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 3e-6), (torch.bfloat16, 1e-2)])
def test_winograd_gradients(monkeypatch, pad, dtype, bound):
    monkeypatch.setattr(winograd, "_TILES_PER_THREAD", 16)
    torch.manual_seed(0)
    given = [torch.randn(shape).to(dtype) for shape in ((5, 24, 13, 10), (16, 24, 3, 3), (16,))]
    ours = [tensor.clone().requires_grad_() for tensor in given]
    exact = [tensor.double().requires_grad_() for tensor in given]
    y, expected = winograd.Trainable.apply(*ours, pad), torch.conv2d(*exact, padding=pad)
    dy = torch.randn_like(y)
    y.backward(dy)
    expected.backward(dy.double())
    for found, true in zip([y, *(t.grad for t in ours)], [expected, *(t.grad for t in exact)]):
        assert error(found.detach().double().numpy(), true.detach().numpy()) < bound


def test_training_steps_give_the_plain_gradients(monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE", 2 * 256 * 26 * 23)
    graph = graph_of(WIDE, "TRAIN")
    x = torch.randn(graph.shapes["data"], generator=torch.Generator().manual_seed(0))
    gradients = []
    for is_rewritten in (True, False):
        steps = lower(graph, tensors_of(graph, random_weights(graph), CPU))
        if is_rewritten:
            steps = list(pieces.in_pieces(rewrites.for_training(steps)))
            assert (steps[0].layer.bottoms, steps[0].layer.tops) == (["data"], ["p"])
        net = Net(steps).requires_grad_()
        net({"data": x})[0]["fc"].square().sum().backward()
        gradients.append(torch.cat([p.grad.ravel() for p in net.parameters()]).numpy())
    assert error(*gradients) < 1e-3  # a ReLU or a maximum within rounding of a tie may flip


@pytest.mark.parametrize(("side", "pad"), [(9, 0), (256, 0), (256, 2), (257, 0)])
def test_a_max_pooling_in_training_lets_its_input_go(side, pad):
    settings = f"kernel_size: 3 stride: 2 pad: {pad}"  # the last two have over 2^16 places
    text = input_layer(data=(2, 3, side, side))
    text += layer("Pooling", "p", "data", extra=f"pooling_param {{ {settings} }}")
    (plain_step,) = lower(graph_of(text, "TRAIN"), {})
    leaf, gradients, is_kept = torch.randn(2, 3, side, side, requires_grad=True), [], []
    for _, module in (plain_step, *rewrites.for_training([plain_step])):
        x = leaf + 1
        y, memory = module(x), StorageWeakRef(x.untyped_storage())
        del x
        is_kept.append(not memory.expired())
        gradients += torch.autograd.grad(y.square().sum(), leaf)
    assert is_kept == [not pad, False]  # padding makes a copy
    assert torch.equal(*gradients)


def branching_net(rng, crop):
    """Residual sums whose terms others may still need, groups, LRN, and every small pooling."""
    text = input_layer(data=(1, 3, *crop)) + conv("n", "data", 128, "kernel_size: 2 stride: 2")
    below = "n"
    for index in range(rng.integers(2, 5)):
        name, kind = f"n{index}", rng.integers(4)
        if kind == 0:
            settings = f"kernel_size: {rng.choice([3, 4, 5])} pad: 2 group: {rng.choice([1, 2])}"
            text += conv(name, below, 128, settings)
        elif kind == 1:
            beta = rng.choice([0.75, 0.5])
            text += layer("LRN", name, below, extra=f"lrn_param {{ alpha: 0.1 beta: {beta} k: 2 }}")
        elif kind == 2:
            kernel = rng.integers(2, 4)
            settings = (
                f"kernel_size: {kernel} stride: {rng.integers(1, 3)} pad: {rng.integers(kernel)}"
            )
            text += layer("Pooling", name, below, extra=f"pooling_param {{ {settings} }}")
        else:
            term = below
            if rng.random() < 0.3:  # the same memory, under another name
                term = f"{name}_same"
                text += layer("Dropout", term, below)
            settings = rng.choice(["kernel_size: 1", "kernel_size: 3 pad: 1"])
            text += conv(f"{name}_a", below, 64) + conv(
                f"{name}_b", f"{name}_a", 128, settings, False
            )
            text += layer("Eltwise", name, f"{term} {name}_b")
            text += layer("ReLU", f"{name}_relu", name, name) * rng.integers(2)
            if rng.random() < 0.4:
                text += layer("Eltwise", f"{name}_again", f"{name} {below}")
                name += "_again"
        below = name
    return text + layer("InnerProduct", "fc", below, extra="inner_product_param { num_output: 7 }")


@pytest.mark.parametrize("seed", range(12))
def test_a_stride_moves_into_the_layers_before_unless_something_reads_all(seed):
    rng = np.random.default_rng(seed)
    crop, steps = tuple(rng.integers(9, 17, 2).tolist()), rng.integers(2, 4, 2)
    sampling = "kernel_size: 1 stride_h: {} stride_w: {}".format(*steps)
    other = sampling if seed % 3 else sampling.replace("size: 1", "size: 3 pad: 1")
    text = input_layer(data=(1, 3, *crop)) + conv("x", "data", 64) + conv("a", "x", 64)
    text += conv("b", "a", 64, "kernel_size: 1", relu=False) + layer("Eltwise", "sum", "x b")
    text += layer("ReLU", "sum_relu", "sum", "sum")
    text += conv("c", "sum", 8, sampling) + conv("d", "sum", 8, other)
    text += layer("Concat", "both", "c d")
    text += layer("InnerProduct", "fc", "both", extra="inner_product_param { num_output: 7 }")
    graph, views = graph_of(text), standard_views(crop, crop, 1)
    weights = random_weights(graph, seed)
    images = rng.standard_normal((6, *crop, 3), np.float32)
    found = fast(graph, weights, images, views, crop, torch.float32)
    assert error(found, plain(graph, weights, images, views, crop)) < 1e-5
    x, a, *_ = frozen.frozen(lower(graph, tensors_of(graph, weights, CPU)), by_winograd=True)
    assert x.layer.window.stride == (1, 1)
    assert a.layer.window.stride == (tuple(steps) if seed % 3 else (1, 1))


@pytest.mark.parametrize("seed", range(30))
def test_winograd_on_sheets_of_images(seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    side, pad = rng.integers(3, 6), tuple(rng.integers(0, 6, 2).tolist())
    x = torch.randn(rng.choice([1, 2, 7, 8, 12]), 4, *rng.integers(5, 15, 2))
    weight, bias = torch.randn(5, 4, side, side), torch.randn(5)
    found = winograd.convolve(x, winograd.Multiply(weight, bias), pad)
    assert error(found.numpy(), torch.conv2d(x, weight, bias, padding=pad).numpy()) < 3e-6


def test_a_sheet_needs_fewer_tiles_than_its_images_alone():
    assert len(tiles.dense_tiles((1, 13, 13), (1, 1), 3, 4)[0]) == 4 * 4
    assert len(tiles.dense_tiles((4, 13, 13), (1, 1), 3, 4)[0]) == 7 * 7
    assert len(tiles.dense_tiles((4, 12, 12), (1, 1), 3, 4)[0]) == 4 * 3 * 3


@pytest.mark.parametrize("channels", [3, 64, 80, 100])
@pytest.mark.parametrize("size", [1, 5, 35])
def test_lrn_in_blocks_of_channels(channels, size):
    text = input_layer(data=(2, channels, 3, 5))
    text += layer("LRN", "n", "data", extra=f"lrn_param {{ local_size: {size} alpha: 0.7 k: 2 }}")
    ((_, written),) = lower(graph_of(text), {})
    x = torch.randn(2, channels, 3, 5, generator=torch.Generator().manual_seed(0))
    assert error(frozen.FrozenLRN(written, channels)(x).numpy(), written(x).numpy()) < 1e-6


def test_stages_hand_on_a_blob_only_once_it_is_small():
    text = input_layer(data=(1, 3, 16, 16)) + conv("a", "data", 8)
    text += layer("Pooling", "p", "a", extra="pooling_param { kernel_size: 2 stride: 2 }")
    graph = graph_of(text + conv("fc", "p", 8))
    steps, batches = lower(graph, tensors_of(graph, random_weights(graph), CPU)), {}
    for each, module in steps:
        module.register_forward_hook(lambda _, x, y, name=each.name: batches.update({name: len(y)}))
    Stages(steps, "data", "fc", budget=8 * 16 * 16)([torch.zeros(4, 3, 16, 16)])
    assert [batches[name] for name in ("a", "p", "fc")] == [1, 1, 4]


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)


@pytest.mark.parametrize("seed", range(40))
def test_frozen_stages_on_streams_equal_plain_layers(monkeypatch, two_threads, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(scorer, "_CPU_PASS", 1 << rng.integers(14, 20).item())
    monkeypatch.setattr(frozen, "_WINOGRAD_PIXELS", 100)
    if seed % 8 == 0:
        monkeypatch.setattr(kernels, "_works", lambda: False)
    crop = tuple(rng.integers(17, 28, 2).tolist())
    graph, views = graph_of(branching_net(rng, crop)), standard_views(crop, crop, 1)
    weights = random_weights(graph, seed)
    images = rng.standard_normal((rng.choice([1, 6, 9]), *crop, 3), np.float32)
    found = fast(graph, weights, images, views, crop, torch.float32)
    assert error(found, plain(graph, weights, images, views, crop)) < 1e-5
