"""Layers that normalise each image by itself, and the Scale and Bias that follow a BatchNorm."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from ...formats.schema import Message
from ..shapes import Shape, axis_of, image_size
from ..traits import Traits
from . import in_stock
from .record import Blob, Given, LayerType, Setup, require


def _lrn(given: Given) -> Setup:
    require(given.settings.local_size % 2, "local_size must be odd")
    image_size(given.inputs[0])
    return Setup(given.inputs)


def _scaling(blobs: Sequence[Any]) -> tuple[Any, Any]:
    return blobs[0], blobs[1] if len(blobs) > 1 else 0


def _operand_shape(given: Given) -> Shape:
    """Of what Scale multiplies by or Bias adds: a second bottom, or else a parameter."""
    settings, first = given.settings, given.inputs[0]
    axis = axis_of(settings.axis, first)
    if len(given.inputs) == 1:
        stop = None if settings.num_axes < 0 else axis + settings.num_axes
        return first[axis:stop]
    second = given.inputs[1]
    require(first[axis : axis + len(second)] == second, "its second bottom does not fit")
    return second


def _is_per_channel(given: Given) -> bool:
    axis = axis_of(given.settings.axis, given.inputs[0])
    return len(given.inputs) == 1 and axis == 1 and len(_operand_shape(given)) == 1


def _scale(given: Given) -> Setup:
    settings, shape = given.settings, _operand_shape(given)
    blobs = []
    if len(given.inputs) == 1:
        filler = settings.filler if settings.HasField("filler") else {"value": 1}
        blobs.append(Blob("weight", shape, filler))
    if settings.bias_term:
        blobs.append(Blob("bias", shape, settings.bias_filler))
    channel_map = _scaling if _is_per_channel(given) else None
    return Setup(given.inputs[:1], Traits(channel_map=channel_map), blobs)


def _shifting(blobs: Sequence[Any]) -> tuple[Any, Any]:
    return 1, blobs[0]


def _bias(given: Given) -> Setup:
    shape = _operand_shape(given)
    blobs = [Blob("bias", shape, given.settings.filler)] if len(given.inputs) == 1 else []
    channel_map = _shifting if _is_per_channel(given) else None
    return Setup(given.inputs[:1], Traits(channel_map=channel_map), blobs)


def _mvn(given: Given) -> Setup:
    image_size(given.inputs[0])
    return Setup(given.inputs, Traits(normalises=given.settings.normalize_variance))


def unit_length_of(spec: Message, shape: Shape) -> tuple[bool, float]:
    """Whether Normalize takes each pixel by itself, and its epsilon. With a norm_param it is SSD's
    layer, and without one that of the face recognition forks, which has no scale."""
    if not spec.HasField("norm_param"):
        return prod(shape[2:]) > 1, 1e-6
    return prod(shape[2:]) > 1 and not spec.norm_param.across_spatial, spec.norm_param.eps


def _normalize(given: Given) -> Setup:
    settings, shape = given.settings, given.inputs[0]
    channels, blobs = shape[axis_of(1, shape)], []
    if given.spec.HasField("norm_param"):
        filler = settings.scale_filler if settings.HasField("scale_filler") else {"value": 1}
        blobs.append(Blob("weight", () if settings.channel_shared else (channels,), filler))
    rewrite = partial(in_stock.unit_length, shape, *unit_length_of(given.spec, shape))
    return Setup(given.inputs, Traits(normalises=True), blobs, in_stock=rewrite)


def _as_in_ssd(settings: Message, blobs: Sequence[Any]) -> None:
    settings.SetInParent()


_OPERAND = "axis:int32@1=1 num_axes:int32@2=1 filler:Filler@3"

TYPES = [
    LayerType(
        "LRN",
        _lrn,
        "lrn_param",
        """local_size:uint32@1=5 alpha:float@2=1 beta:float@3=0.75 k:float@5=1 norm_region:Region@4
        engine:Engine@6""",
        enums={"Region": "ACROSS_CHANNELS WITHIN_CHANNEL"},
    ),
    LayerType(
        "Scale",
        _scale,
        "scale_param",
        f"{_OPERAND} bias_term:bool@4 bias_filler:Filler@5",
        bottoms=(1, 2),
    ),
    LayerType("Bias", _bias, "bias_param", _OPERAND, bottoms=(1, 2)),
    LayerType(
        "MVN",
        _mvn,
        "mvn_param",
        "normalize_variance:bool@1=true across_channels:bool@2 eps:float@3=1e-9",
    ),
    LayerType(
        "Normalize",
        _normalize,
        "norm_param",
        """across_spatial:bool@1=true scale_filler:Filler@2 channel_shared:bool@3=true
        eps:float@4=1e-10""",
        adapt=_as_in_ssd,
    ),
]
