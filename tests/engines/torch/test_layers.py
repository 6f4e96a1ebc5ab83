"""Every layer type against real Caffe, forwards and backwards, over seeded random settings."""

import re
from copy import deepcopy
from functools import cache

import numpy as np
import pytest
import torch
from fork_layers import OF_FORKS
from helpers import ROOT, graph_of, in_caffe, input_layer, layer
from recorded import assert_as_in_caffe
from stock_layers import SETTINGS, write_case

from placesvgg_caffe.engines.torch.fast.frozen import frozen
from placesvgg_caffe.engines.torch.layers import MODULES
from placesvgg_caffe.engines.torch.module import Net, lower, tensors_of
from placesvgg_caffe.net.layers import TYPES
from placesvgg_caffe.net.matching import initialise

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    seeds = {kind: range(80 if kind == "Pooling" else 12) for kind in SETTINGS}
    return {
        kind: [write_case(folder / f"{kind}{seed}", kind, seed) for seed in seeds[kind]]
        for kind in SETTINGS
    }


@pytest.fixture(scope="module")
def ask_caffe(cases):
    """One process answers for every case, when the first one is asked for."""
    folders = [case.folder for of_kind in cases.values() for case in of_kind]
    return cache(lambda: dict(zip(folders, in_caffe(*folders))))


def our_answers(case, rewrite=list):
    """By the names that oracle_pycaffe.py gives them."""
    graph = case.graph
    tensors = tensors_of(graph, deepcopy(case.weights), CPU)
    net = Net(rewrite(lower(graph, tensors))).requires_grad_()
    inputs = {
        name: torch.tensor(blob, requires_grad=name in ("a", "b", "rows", "shares"))
        for name, blob in case.blobs.items()
    }
    outputs, _ = net(inputs)
    assert all(outputs[top].shape == graph.shapes[top] for top in graph.outputs)
    found = {f"blob/{top}": outputs[top] for top in graph.outputs}
    if case.diffs:
        sum(
            (outputs[top] * torch.tensor(diff)).sum() for top, diff in case.diffs.items()
        ).backward()
        found |= {f"diff/{name}": x.grad for name, x in inputs.items() if x.requires_grad}
        for index, tensor in enumerate(tensors.get("y", ())):
            found[f"param/y/{index}"] = tensor
            if tensor.requires_grad:
                found[f"grad/y/{index}"] = tensor.grad
    return {name: tensor.detach().numpy() for name, tensor in found.items()}


@pytest.mark.parametrize("kind", SETTINGS)
def test_layer_matches_caffe(cases, ask_caffe, kind):
    ours = {
        (case.folder, name): array
        for case in cases[kind]
        for name, array in our_answers(case).items()
    }

    def named(find):
        return {f"{folder.name} {name}": find(folder, name) for folder, name in ours}

    assert_as_in_caffe(
        f"layer {kind}",
        named(lambda *key: ours[key]),
        lambda: named(lambda folder, name: ask_caffe()[folder][name]),
        rtol=1e-4,
        atol=2e-5,
    )


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_frozen_layer_is_the_plain_one(cases, kind):
    for case in cases[kind][::3]:  # those of the TEST phase
        with torch.no_grad():
            forwards = case._replace(diffs={})
            found = our_answers(forwards, lambda steps: frozen(steps, by_winograd=True))
            plain = our_answers(forwards)
        np.testing.assert_allclose(found["blob/y"], plain["blob/y"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", SETTINGS)
def test_torch_compile_takes_a_layer_whole(cases, kind):
    for case in cases[kind][1:3]:
        torch._dynamo.reset()
        net = Net(lower(case.graph, tensors_of(case.graph, deepcopy(case.weights), CPU)))
        inputs = {name: torch.tensor(blob) for name, blob in case.blobs.items()}
        blobs, _ = torch.compile(net, fullgraph=True, backend="eager")(inputs)
        np.testing.assert_allclose(blobs["y"], our_answers(case)["blob/y"], rtol=1e-5, atol=1e-6)


def test_the_manual_lists_every_layer_type():
    def listed(title):
        section = (ROOT / "docs/caffe-support.md").read_text().split(f"## {title}\n")[1]
        rows = re.findall(r"^\|(.*?)\|", section.partition("\n## ")[0], re.M)
        return set(re.findall(r"[A-Z]\w+", " ".join(rows[2:])))

    assert listed("Other forks' layers") == set(OF_FORKS)
    assert listed("Layers") == set(TYPES) - (set(OF_FORKS) - set(SETTINGS))


def test_every_layer_type_is_covered():
    computed = {name for name, kind in TYPES.items() if not kind.source}
    assert set(MODULES) == computed == {*SETTINGS, *OF_FORKS, "Silence"}


@pytest.mark.parametrize("pool", ["MAX", "AVE"])
def test_an_empty_last_window_is_kept(tmp_path, pool):
    settings = f"pooling_param {{ pool: {pool} kernel_size: 1 stride: 3 }}"
    text = input_layer(a=(1, 1, 5, 8)) + layer("Pooling", "y", "a", extra=settings)
    (tmp_path / "net.prototxt").write_text(text)
    x = np.arange(40, dtype=np.float32).reshape(1, 1, 5, 8)
    np.savez(tmp_path / "in.npz", **{"train": False, "blob/a": x})
    blobs, _ = Net(lower(graph_of(text), {}))({"a": torch.tensor(x)})
    ours = {"blob/y": blobs["y"].numpy()}
    assert_as_in_caffe(f"empty window {pool}", ours, lambda: in_caffe(tmp_path)[0])


def test_dropout_scales_its_survivors_and_their_gradients():
    text = input_layer(a=(200, 100)) + layer(
        "Dropout", "y", "a", extra="dropout_param { dropout_ratio: 0.2 }"
    )
    x = torch.ones(200, 100, requires_grad=True)
    torch.manual_seed(0)
    y = Net(lower(graph_of(text, "TRAIN"), {}))({"a": x})[0]["y"]
    y.sum().backward()
    assert y.unique().tolist() == pytest.approx([0, 1.25])
    assert (y == 0).float().mean() == pytest.approx(0.2, abs=0.01)
    assert torch.equal(x.grad, y)


def test_stochastic_pooling_weighs_each_value_by_its_size():
    settings = "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }"
    text = input_layer(a=(4000, 1, 2, 3)) + layer("Pooling", "y", "a", extra=settings)
    x = torch.tensor([[1.0, 0, 0], [3, 0, 0]]).repeat(4000, 1, 1, 1).requires_grad_()
    tested = Net(lower(graph_of(text), {}))({"a": x})[0]["y"]
    assert tested[0].tolist() == [[[2.5, 0]]]
    torch.manual_seed(0)
    drawn = Net(lower(graph_of(text, "TRAIN"), {}))({"a": x})[0]["y"][..., 0]
    drawn.sum().backward()
    assert drawn.unique().tolist() == [1, 3]
    np.testing.assert_allclose(x.grad.mean(0)[0], [[0.25, 0, 0], [0.75, 0, 0]], atol=0.02)


@pytest.mark.parametrize("side", [3, 4, 5, 8])
def test_the_bilinear_filler_is_caffes(tmp_path, side):
    settings = f'num_output: 2 kernel_size: {side} weight_filler {{ type: "bilinear" }}'
    text = input_layer(a=(1, 2, 3, 3))
    text += layer("Deconvolution", "y", "a", extra=f"convolution_param {{ {settings} }}")
    (tmp_path / "net.prototxt").write_text(text)
    x, graph = np.arange(18, dtype=np.float32).reshape(1, 2, 3, 3), graph_of(text)
    np.savez(tmp_path / "in.npz", **{"train": False, "blob/a": x})
    net = Net(lower(graph, tensors_of(graph, initialise(graph, {}, 0), CPU)))
    ours = {"blob/y": net({"a": torch.tensor(x)})[0]["y"].numpy()}
    assert_as_in_caffe(f"bilinear {side}", ours, lambda: in_caffe(tmp_path)[0], rtol=1e-5)
