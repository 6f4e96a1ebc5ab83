"""Layers that normalise, and the Scale and Bias that follow a BatchNorm."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..shapes import Shape, axis_of, image_size
from ..traits import Traits
from .record import Blob, Given, LayerType, Setup, require


def _lrn(given: Given) -> Setup:
    require(given.settings.local_size % 2, "local_size must be odd")
    image_size(given.inputs[0])
    return Setup(given.inputs)


def stored_statistics(means: Any, variances: Any, count: Any) -> tuple[Any, Any]:
    """BatchNorm's mean and variance. Its blobs, here arrays or tensors, are their weighted sums
    and the total weight. Both are zero until a batch has been seen."""
    is_empty = count == 0
    share = ~is_empty / (count + is_empty)
    return means * share, variances * share


def _standardising(eps: float, blobs: Sequence[Any]) -> tuple[Any, Any]:
    mean, variance = stored_statistics(*blobs)
    factor = (variance + eps) ** -0.5
    return factor, -mean * factor


def _batch_norm(given: Given) -> Setup:
    settings, shape = given.settings, given.inputs[0]
    channels = (shape[axis_of(1, shape)],)
    blobs = [Blob("means", channels, {}), Blob("variances", channels, {}), Blob("count", (1,), {})]
    is_told = settings.HasField("use_global_stats")
    uses_stored = settings.use_global_stats if is_told else not given.training
    channel_map = partial(_standardising, settings.eps) if uses_stored else None
    traits = Traits(normalises=True, keeps_statistics=True, channel_map=channel_map)
    return Setup(given.inputs, traits, blobs)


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


TYPES = [
    LayerType(
        "LRN",
        _lrn,
        "lrn_param",
        """local_size:uint32=5 alpha:float=1 beta:float=0.75 k:float=1 norm_region:Region
        engine:Engine""",
        enums={"Region": "ACROSS_CHANNELS WITHIN_CHANNEL"},
    ),
    LayerType(
        "BatchNorm",
        _batch_norm,
        "batch_norm_param",
        "use_global_stats:bool moving_average_fraction:float=0.999 eps:float=1e-5",
    ),
    LayerType(
        "Scale",
        _scale,
        "scale_param",
        "axis:int32=1 num_axes:int32=1 filler:Filler bias_term:bool bias_filler:Filler",
        bottoms=(1, 2),
    ),
    LayerType(
        "Bias", _bias, "bias_param", "axis:int32=1 num_axes:int32=1 filler:Filler", bottoms=(1, 2)
    ),
    LayerType(
        "MVN", _mvn, "mvn_param", "normalize_variance:bool=true across_channels:bool eps:float=1e-9"
    ),
]
