"""A lowered net as a PyTorch module: its names, and `torch.compile`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    DATA,
    DEPLOY,
    ROOT,
    add_batch_norm,
    graph_of,
    input_layer,
    layer,
    needs,
    needs_data,
    random_weights,
    snapshot,
    write_solver,
)

from placesvgg_caffe.engines.torch.module import Net, lower, tensors_of
from placesvgg_caffe.net import messages
from placesvgg_caffe.net.building import build_graph
from placesvgg_caffe.net.text import read_net

CPU = torch.device("cpu")
LINEAR = "inner_product_param { num_output: 2 }"


def module_of(graph):
    return Net(lower(graph, tensors_of(graph, random_weights(graph), CPU)))


def test_parameters_are_named_after_their_layers():
    names = [f"{name}.{role}" for name in ("conv1", "fc6", "fc8") for role in ("weight", "bias")]
    assert list(module_of(graph_of(DEPLOY)).state_dict()) == names


def test_any_name_of_caffes_will_do():
    text, below = input_layer(data=(1, 2)), "data"
    for number, name in enumerate(["a/b", "a.b", "training", "class", ""]):
        text += layer("InnerProduct", name, below, f"top{number}", LINEAR)
        below = f"top{number}"
        text += layer("ReLU", "relu", below, below)
    net = module_of(graph_of(text))
    names = [name.removesuffix(".weight") for name in list(net.state_dict())[::2]]
    assert names == ["a_b", "a_b_", "training_", "class_", "layer"]
    assert net({"data": torch.ones(3, 2)})[0][below].shape == (3, 2)


def assert_compiles_whole(graph):
    """Forwards and backwards. The graphs are run as they are traced, which needs no compiler."""
    torch._dynamo.reset()
    rng = torch.Generator().manual_seed(0)
    shapes = {top: shape for x in graph.sources for top, shape in zip(x.tops, x.outputs)}
    inputs = {
        top: torch.randn(2, *shape[1:], generator=rng) if shape[1:] else torch.ones(2)
        for top, shape in shapes.items()
    }
    gradients = []
    for is_compiled in (False, True):
        net = module_of(graph).requires_grad_()
        run = torch.compile(net, fullgraph=True, backend="aot_eager") if is_compiled else net
        torch.manual_seed(0)
        blobs, loss = run(inputs)
        objective = loss if graph.loss_weights else blobs[graph.outputs[0]][:, 0].log().sum()
        objective.backward()
        gradients.append(next(net.parameters()).grad)
    assert gradients[0].abs().max() > 0
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


@pytest.mark.parametrize(
    "path",
    [
        ROOT / "models/vgg16/train_val.prototxt",
        pytest.param(DATA / "caffe/nets/places205_googlenet_train_val.prototxt", marks=needs_data),
        pytest.param(DATA / "caffe/nets/places365_resnet152_deploy.prototxt", marks=needs_data),
    ],
    ids=["vgg16", "googlenet", "resnet152"],
)
def test_torch_compile_takes_a_published_net_whole(path):
    # With batch statistics, as in training.
    text = re.sub(r"use_global_stats: *true", "", path.read_text())
    Path("net.prototxt").write_text(text)
    state = messages.State(phase="TRAIN")
    net = read_net(Path("net.prototxt"))
    assert_compiles_whole(build_graph(net, "net", state, lambda *_: [(3, 224, 224)]))


@needs(shutil.which("g++"), "torch.compile needs a C++ compiler")
def test_a_compiled_training_makes_the_same_updates(cli, workshop):
    add_batch_norm()
    settings = {"random_seed": 0, "test_iter": None, "display": 0, "device_id": [0, 1]}
    flags = ("--precision", "fp32", "--gpu", "none")
    cli("train", "--solver", write_solver("plain", **settings), *flags)
    cli("train", "--solver", write_solver("compiled", **settings), *flags, "--compile")
    np.testing.assert_allclose(snapshot("compiled_iter_12"), snapshot("plain_iter_12"), 1e-5, 1e-5)
