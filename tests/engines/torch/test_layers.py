"""Every layer type against real Caffe, forwards and backwards, over seeded random settings."""

import re
from collections import namedtuple
from copy import deepcopy
from functools import cache

import numpy as np
import pytest
import torch
from fork_layers import OF_FORKS
from helpers import ROOT, graph_of, in_caffe, input_layer, layer, random_weights
from recorded import assert_as_in_caffe

from placesvgg_caffe import write_weights
from placesvgg_caffe.engines.torch.fast import rewrites
from placesvgg_caffe.engines.torch.layers import MODULES
from placesvgg_caffe.engines.torch.module import Net, lower, tensors_of
from placesvgg_caffe.net.layers import TYPES
from placesvgg_caffe.net.matching import initialise

CPU = torch.device("cpu")


def sides(**pairs):
    return " ".join(f"{name}_h: {h} {name}_w: {w}" for name, (h, w) in pairs.items())


def convolution(r):
    group = r.choice([1, 2])
    geometry = sides(
        kernel=r.integers(1, 4, 2), stride=r.integers(1, 4, 2), pad=r.integers(0, 3, 2)
    )
    rest = f"group: {group} dilation: {r.integers(1, 3)} bias_term: {r.integers(2)}"
    return "a", f"convolution_param {{ num_output: {3 * group} {geometry} {rest} }}"


def deconvolution(r):
    geometry = sides(
        kernel=r.integers(2, 5, 2), stride=r.integers(1, 4, 2), pad=r.integers(0, 2, 2)
    )
    rest = f"group: {r.choice([1, 2])} dilation: {r.integers(1, 3)} bias_term: {r.integers(2)}"
    return "a", f"convolution_param {{ num_output: 6 {geometry} {rest} }}"


def arg_max(r):
    axis = r.choice(["", "", "axis: 1", "axis: -1"])
    settings = f"top_k: {r.integers(1, 4)} out_max_val: {r.integers(2)} {axis}"
    return r.choice(["a", "rows"]), f"argmax_param {{ {settings} }}"


def pooling(r):
    kernel = r.integers(2, 6, 2)
    geometry = sides(kernel=kernel, stride=r.integers(1, kernel + 1), pad=r.integers(0, kernel))
    geometry = "global_pooling: true" if r.random() < 0.1 else geometry
    return "a", f"pooling_param {{ pool: {r.choice(['MAX', 'AVE'])} {geometry} }}"


def lrn(r):
    region = r.choice(["ACROSS_CHANNELS", "WITHIN_CHANNEL"])
    numbers = f"alpha: {r.random()} beta: {r.random()} k: {1 + r.random()}"
    return "a", f"lrn_param {{ local_size: {r.choice([1, 3, 5])} {numbers} norm_region: {region} }}"


def eltwise(r):
    operation = r.choice(["SUM", "PROD", "MAX"])
    coefficients = f"coeff: {r.normal(size=2).tolist()}" if operation == "SUM" else ""
    return "a b", f"eltwise_param {{ operation: {operation} {coefficients} }}"


def softmax_loss(r):
    modes = [
        "normalize: false",
        *(f"normalization: {m}" for m in ("FULL", "VALID", "BATCH_SIZE", "NONE")),
    ]
    return (
        "a label",
        f"loss_weight: 0.3 loss_param {{ {r.choice(modes)} {r.choice(['', 'ignore_label: 1'])} }}",
    )


def with_base(block):
    def settings(r):
        numbers = f"base: {r.choice([-1, 0.5, 2])} scale: {r.uniform(0.1, 0.3)} shift: 2"
        return "a", f"{block} {{ {numbers} }}"

    return settings


def broadcasting(block, more=lambda r: ""):
    def settings(r):
        if r.random() < 0.3:
            return "a b", f"{block} {{ axis: 0 }}"
        return "a", f"{block} {{ axis: {r.integers(3)} num_axes: {r.integers(-1, 3)} {more(r)} }}"

    return settings


def slicing(r):
    ways = ["", "slice_dim: 2 slice_point: 1", "axis: -1 slice_point: 4", "axis: 0 slice_point: 2"]
    return "a", f'top: "z" slice_param {{ {r.choice(ways)} }}'


def cropping(r):
    ways = ["", "offset: 1", "offset: [2, 0]", "axis: 1 offset: [1, 0, 2]", "axis: -1 offset: 2"]
    return "a small", f"crop_param {{ {r.choice(ways)} }}"


def reduction(r):
    operation = r.choice(["SUM", "ASUM", "SUMSQ", "MEAN"])
    return "a", f"reduction_param {{ operation: {operation} axis: {r.integers(-1, 3)} coeff: 0.5 }}"


def mvn(r):
    switches = f"normalize_variance: {int(r.random() < 0.8)} across_channels: {r.integers(2)}"
    return "a", f"mvn_param {{ {switches} {r.choice(['', 'eps: 0.5'])} }}"


def sigmoid_loss(r):
    _, settings = softmax_loss(r)
    return "a target", r.choice([settings, settings, ""])


STATISTICS = [
    "",
    "use_global_stats: true",
    "use_global_stats: false eps: 0.01 moving_average_fraction: 0.9",
]
SETTINGS = {
    "Accuracy": lambda r: (
        "a label",
        f"accuracy_param {{ top_k: {r.integers(1, 4)} ignore_label: 2 }} "
        + r.choice(["", 'top: "z"']),
    ),
    "ArgMax": arg_max,
    "Deconvolution": deconvolution,
    "MultinomialLogisticLoss": lambda r: ("shares row_label", "loss_weight: 0.3"),
    "SPP": lambda r: (
        "a",
        f"spp_param {{ pyramid_height: {r.integers(1, 4)} pool: {r.choice(['MAX', 'AVE'])} }}",
    ),
    "AbsVal": lambda r: ("a", ""),
    "Bias": broadcasting("bias_param"),
    "BNLL": lambda r: ("a", ""),
    "Crop": cropping,
    "ELU": lambda r: ("a", f"elu_param {{ alpha: {r.random()} }}"),
    "Exp": with_base("exp_param"),
    "HingeLoss": lambda r: ("rows row_label", f"hinge_loss_param {{ norm: L{r.integers(1, 3)} }}"),
    "Log": with_base("log_param"),
    "MVN": mvn,
    "Reduction": reduction,
    "SigmoidCrossEntropyLoss": sigmoid_loss,
    "Slice": slicing,
    "Threshold": lambda r: ("a", f"threshold_param {{ threshold: {r.choice([0, 0.5])} }}"),
    "Tile": lambda r: (
        "a",
        f"tile_param {{ axis: {r.integers(-1, 3)} tiles: {r.integers(1, 4)} }}",
    ),
    "BatchNorm": lambda r: (
        "a",
        f"batch_norm_param {{ {r.choice(STATISTICS)} }}",
    ),
    "Concat": lambda r: ("a b", f"concat_param {{ axis: {r.integers(-3, 4)} }}"),
    "Convolution": convolution,
    "Dropout": lambda r: ("a", "phase: TEST"),
    "Eltwise": eltwise,
    "EuclideanLoss": lambda r: ("a b", ""),
    "Flatten": lambda r: (
        "a",
        f"flatten_param {{ axis: {r.integers(3)} end_axis: {r.choice([-1, 2])} }}",
    ),
    "InnerProduct": lambda r: (
        "a",
        f"inner_product_param {{ num_output: 5 axis: {r.integers(1, 4)} "
        f"transpose: {r.integers(2)} bias_term: {r.integers(2)} }}",
    ),
    "LRN": lrn,
    "Pooling": pooling,
    "Power": lambda r: (
        "a",
        f"power_param {{ power: {r.integers(1, 4)} scale: {r.random()} shift: {r.random()} }}",
    ),
    "PReLU": lambda r: ("a", f"prelu_param {{ channel_shared: {r.integers(2)} }}"),
    "ReLU": lambda r: ("a", f"relu_param {{ negative_slope: {r.choice([0, 0.1])} }}"),
    "Reshape": lambda r: (
        "a",
        f"reshape_param {{ shape {{ dim: [0, -1] }} axis: {r.integers(3)} }}",
    ),
    "Scale": broadcasting("scale_param", lambda r: f"bias_term: {r.integers(2)}"),
    "Sigmoid": lambda r: ("a", ""),
    "Softmax": lambda r: ("a", f"softmax_param {{ axis: {r.integers(-1, 3)} }}"),
    "SoftmaxWithLoss": softmax_loss,
    "Split": lambda r: ("a", 'top: "z"'),
    "TanH": lambda r: ("a", ""),
}


Case = namedtuple("Case", "folder graph weights blobs diffs")


def write_case(folder, kind, seed):
    rng = np.random.default_rng(seed)
    shape = (3, 4, *rng.integers(6, 12, 2).tolist())
    bottoms, settings = SETTINGS[kind](rng)
    # Whole numbers make ties, which Caffe breaks in its own way.
    coarse = kind in ("Pooling", "Eltwise", "Accuracy", "ArgMax") and seed % 2
    blobs = {name: rng.normal(size=shape).round(0 if coarse else 6) for name in "ab"}
    blobs["label"] = rng.integers(0, 4, (3, 1, *shape[2:]))
    blobs["small"], blobs["target"] = blobs["b"][:, 1:, 2:, 2:], blobs["b"] > 0
    blobs["rows"], blobs["row_label"] = blobs["a"][:, :, 0, 0], blobs["label"][:, 0, 0, 0]
    blobs["shares"] = np.abs(blobs["rows"]) / 4 + 0.01
    if kind == "SoftmaxWithLoss" and seed == 0:
        blobs["a"] *= 100  # past the cap on a sample's cost
    blobs = {name: blobs[name].astype(np.float32) for name in bottoms.split()}
    inputs = input_layer(**{name: blob.shape for name, blob in blobs.items()})
    text = "force_backward: true\n" + inputs + layer(kind, "y", bottoms, extra=settings)
    graph = graph_of(text, "TRAIN" if seed % 3 else "TEST")
    weights = random_weights(graph, seed)
    diffs = {
        top: np.float32(graph.loss_weights.get(top) or rng.normal(size=graph.shapes[top]))
        for top in graph.outputs
        if kind not in ("Accuracy", "ArgMax", "Threshold")  # which Caffe cannot take backwards
    }
    folder.mkdir()
    (folder / "net.prototxt").write_text(text)
    if weights:
        write_weights(folder / "weights.caffemodel", weights)
    named = {f"blob/{k}": v for k, v in blobs.items()} | {f"diff/{k}": v for k, v in diffs.items()}
    np.savez(folder / "in.npz", train=seed % 3 > 0, **named)
    return Case(folder, graph, weights, blobs, diffs)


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
            found, plain = our_answers(forwards, rewrites.frozen), our_answers(forwards)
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
    table = (ROOT / "docs/caffe-support.md").read_text().partition("## Layers")[2].split("\n\n")[1]
    first_cells = " ".join(row.split("|")[1] for row in table.splitlines()[2:])
    assert set(re.findall(r"[A-Z]\w+", first_cells)) == set(TYPES)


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
