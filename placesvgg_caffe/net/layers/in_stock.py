"""Other forks' layers, spelled in those of Caffe 1.0. Each function ends in the layer's blobs."""

from collections.abc import Sequence
from typing import Any

from ...formats.schema import Message, clone
from ..shapes import Shape
from .record import Part

Blobs = Sequence[Any]


def cropped_pooling(settings: Message, extra: Sequence[int], blobs: Blobs) -> list[Part]:
    """A pooling that rounds up, less the `extra` rows and columns that this gives it."""
    stock = clone(settings)
    stock.ClearField("ceil_mode")
    stock.ClearField("round_mode")
    pooling = Part("", "Pooling", [0], stock)
    if not any(extra):
        return [pooling]
    # Crop takes its size from a blob.
    shrinking = {"kernel_h": 1 + extra[0], "kernel_w": 1 + extra[1]}
    return [pooling, Part("size", "Pooling", [""], shrinking), Part("crop", "Crop", ["", "size"])]


def grouped_convolution(spec: Message, outputs: int, groups: int, blobs: Blobs) -> list[Part]:
    stock = clone(spec.convolution_param)
    stock.num_output, stock.group = outputs, groups
    return [Part("", "Convolution", [0], stock, blobs, spec.param)]


def plain_batch_norm(eps: float, blobs: Blobs) -> list[Part]:
    return [Part("", "BatchNorm", [0], {"eps": eps}, blobs)]


def batch_norm_and_scale(eps: float, roles: Sequence[str], blobs: Blobs) -> list[Part]:
    named = {role: blob.ravel() for role, blob in zip(roles, blobs)}
    one = named["mean"][:1] * 0 + 1
    return [
        *plain_batch_norm(eps, [named["mean"], named["variance"], one]),
        Part("scale", "Scale", [""], {"bias_term": True}, [named["weight"], named["bias"]]),
    ]


def axpy(blobs: Blobs) -> list[Part]:
    return [
        Part("gates", "Flatten", [0]),
        Part("gated", "Scale", [1, "gates"], {"axis": 0}),
        Part("", "Eltwise", ["gated", 2]),
    ]


def shuffle(shape: Shape, groups: int, blobs: Blobs) -> list[Part]:
    """With the groups laid below one another, their channels alternate in memory."""
    parts = [f"group{number}" for number in range(groups)]
    return [
        Part("groups", "Slice", [0], tops=parts),
        Part("stacked", "Concat", parts, {"axis": 2}),
        Part("", "Reshape", ["stacked"], {"shape": {"dim": [0, *shape[1:]]}}),
    ]


def clip(low: float, high: float, blobs: Blobs) -> list[Part]:
    """Stock Caffe has a maximum but no minimum. Adding and subtracting the bound would round."""
    return [
        Part("low", "Power", [0], {"scale": 0, "shift": low}),
        Part("raised", "Eltwise", [0, "low"], {"operation": "MAX"}),
        Part("negated", "Power", ["raised"], {"scale": -1}),
        Part("high", "Power", [0], {"scale": 0, "shift": -high}),
        Part("lowered", "Eltwise", ["negated", "high"], {"operation": "MAX"}),
        Part("", "Power", ["lowered"], {"scale": -1}),
    ]


def swish(beta: float, blobs: Blobs) -> list[Part]:
    return [
        Part("scaled", "Power", [0], {"scale": beta}),
        Part("gate", "Sigmoid", ["scaled"]),
        Part("", "Eltwise", [0, "gate"], {"operation": "PROD"}),
    ]


def unit_length(shape: Shape, each_pixel: bool, eps: float, blobs: Blobs) -> list[Part]:
    if each_pixel:
        size = 2 * shape[1] - 1  # from any channel, it reaches all the others
        response = {"local_size": size, "alpha": size, "beta": 0.5, "k": eps}
        parts = [Part("unit", "LRN", [0], response)]
    else:
        parts = [
            Part("squares", "Reduction", [0], {"operation": "SUMSQ", "axis": 1}),
            Part("factor", "Power", ["squares"], {"power": -0.5, "shift": eps}),
            Part("unit", "Scale", [0, "factor"], {"axis": 0}),
        ]
    if not blobs:
        return [*parts, Part("", "Power", ["unit"])]
    return [*parts, Part("", "Scale", ["unit"], {"num_axes": blobs[0].ndim}, blobs)]
