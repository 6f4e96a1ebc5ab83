"""Seeded random settings of the layers of Caffe 1.0, and a small net for each."""

from collections import namedtuple

import numpy as np
from helpers import graph_of, input_layer, layer, random_weights

from placesvgg_caffe import write_weights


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
