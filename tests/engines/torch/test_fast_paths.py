"""Each fast path against the layers as they are written."""

import numpy as np
import pytest
import torch
from helpers import graph_of, input_layer, layer, random_weights

from placesvgg_caffe.data.preparation import Preparation
from placesvgg_caffe.data.views import cut, standard_views
from placesvgg_caffe.engines.torch.devices import Device
from placesvgg_caffe.engines.torch.fast import kernels, rewrites, tiles, winograd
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
                "kernel_h: 1 kernel_w: 3 pad_h: 0 pad_w: 1 bias_term: false",
            ]
            text += conv(name, below, rng.choice([6, 64]), rng.choice(odd))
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
    return TorchScorer(graph, weights, as_they_are, "fc", Device(), dtype).start(images, views)()


def error(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize("seed", range(40))
def test_shared_views_equal_plain_crops(seed):
    rng = np.random.default_rng(seed)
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


def test_training_steps_give_the_plain_gradients():
    graph = graph_of(WIDE, "TRAIN")
    x = torch.randn(graph.shapes["data"], generator=torch.Generator().manual_seed(0))
    gradients = []
    for rewrite in (rewrites.for_training, list):
        steps = lower(graph, tensors_of(graph, random_weights(graph), CPU))
        net = Net(rewrite(steps)).requires_grad_()
        net({"data": x})[0]["fc"].square().sum().backward()
        gradients.append(torch.cat([p.grad.ravel() for p in net.parameters()]).numpy())
    assert error(*gradients) < 1e-3  # a ReLU or a maximum within rounding of a tie may flip
