"""Each type of layer and of solver by itself, at two sizes."""

import re
from collections.abc import Iterator

from placesvgg_caffe.engines.torch.training.rules import RULES

from .bench import Bench, Row

# Each reads a batch of 32 maps of 56 x 56.
_LAYERS = {
    **dict.fromkeys(("AbsVal", "BatchNorm", "Bias", "BN", "BNLL", "Dropout", "ELU", "Exp"), ""),
    **dict.fromkeys(("Log", "LRN", "MVN", "Normalize", "Power", "PReLU", "Reduction", "ReLU"), ""),
    **dict.fromkeys(("ReLU6", "Scale", "Sigmoid", "Softmax", "Swish", "TanH", "Threshold"), ""),
    "ArgMax": "argmax_param { axis: 1 }",
    "Clip": "clip_param { min: 0 max: 1 }",
    "Concat": 'bottom: "x"',
    "Convolution": "convolution_param { num_output: 32 kernel_size: 3 }",
    "ConvolutionDepthwise": "convolution_param { num_output: 32 kernel_size: 3 }",
    "Deconvolution": "convolution_param { num_output: 8 kernel_size: 2 stride: 2 }",
    "Eltwise": 'bottom: "x" eltwise_param { operation: MAX }',
    "Pooling": "pooling_param { kernel_size: 3 stride: 2 }",
    "ShuffleChannel": "shuffle_channel_param { group: 4 }",
    "SPP": "spp_param { pyramid_height: 3 }",
    "Tile": "tile_param { tiles: 2 }",
}
_DATA = """layer { name: "data" type: "Data" top: "data" top: "label"
  transform_param { crop_size: %d } data_param { source: "%s" backend: LMDB batch_size: %d } }"""
_MAPS = """layer { name: "x" type: "Convolution" bottom: "data" top: "x"
  convolution_param { num_output: 32 kernel_size: 1 bias_filler { value: 1 } } }"""
_MATRICES = """layer { name: "a" type: "InnerProduct" bottom: "data" top: "a"
  inner_product_param { num_output: %d weight_filler { type: "xavier" } } }
layer { name: "b" type: "InnerProduct" bottom: "a" top: "b"
  inner_product_param { num_output: 365 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "b" bottom: "label" top: "loss" }"""


def _row(job: str, small: float, large: float) -> Row:
    return job, f"{small:,.0f} ms", f"{large:,.0f} ms", f"{large / small:.1f}"


def layers(bench: Bench) -> Iterator[Row]:
    small, large = (_milliseconds(bench, batch) for batch in (16, 160))
    job = f"{len(_LAYERS)} types of layer, forwards and backwards on 16 x 32 x 56 x 56"
    yield _row(job, sum(small.values()), sum(large.values()))
    slowest = max(large, key=large.__getitem__)
    yield _row(f"The slowest of them, {slowest}", small[slowest], large[slowest])
    steepest = max(large, key=lambda name: large[name] / small[name])
    yield _row(f"The one that grows most, {steepest}", small[steepest], large[steepest])


def _milliseconds(bench: Bench, batch: int) -> dict[str, float]:
    lines = [_DATA % (56, bench.database(1000, "--size", 72), batch), _MAPS]
    for kind, settings in _LAYERS.items():
        lines.append(
            f'layer {{ name: "{kind}" type: "{kind}" bottom: "x" top: "{kind}" {settings} }}'
        )
    (bench.folder / "layers.prototxt").write_text("\n".join(lines))
    log = bench.ours("time", "--model", "layers.prototxt", "--iterations", 2).log
    return {kind: sum(map(float, re.findall(rf" {kind}\t\w+: (\S+) ms", log))) for kind in _LAYERS}


def solvers(bench: Bench) -> Iterator[Row]:
    def iteration(kind: str, outputs: int) -> float:
        net = _DATA % (16, bench.database(1000, "--size", 72), 1) + _MATRICES % outputs
        settings = f'type: "{kind}" lr_policy: "fixed" base_lr: 1e-9 max_iter: 7 display: 3'
        solver = f"net_param {{ {net} }} {settings} snapshot_after_train: false"
        (bench.folder / "rule.prototxt").write_text(solver)
        log = bench.ours("train", "--solver", "rule.prototxt").log
        return 1000 / float(re.findall(r"\((\S+) iter/s", log)[-1])

    for kind in RULES:
        job = f"An iteration of the solver {kind}, 2.3 million weights"
        yield _row(job, iteration(kind, 2000), iteration(kind, 20_000))
