"""Batch normalisation, as BVLC Caffe, NVCaffe and the multi-GPU fork each have it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...formats.schema import Message
from ..shapes import Shape, axis_of
from ..traits import Traits
from . import in_stock
from .record import Blob, Given, LayerType, Setup

SMALLEST_NVCAFFE_EPS = 1e-5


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


def _channels(given: Given) -> int:
    return given.inputs[0][axis_of(1, given.inputs[0])]


def _statistic(role: str, shape: Shape, start: float = 0) -> Blob:
    return Blob(role, shape, {"value": start} if start else {}, is_statistic=True)


def _batch_norm(given: Given) -> Setup:
    settings, channels = given.settings, (_channels(given),)
    if _scales_itself(settings):
        return _nvcaffe(given)
    blobs = [_statistic("means", channels), _statistic("variances", channels)]
    blobs.append(_statistic("count", (1,)))
    is_told = settings.HasField("use_global_stats")
    uses_stored = settings.use_global_stats if is_told else not given.training
    channel_map = partial(_standardising, settings.eps) if uses_stored else None
    setup = Setup(given.inputs, Traits(normalises=True, channel_map=channel_map), blobs)
    if settings.HasField("scale_bias") or settings.HasField("engine"):
        return replace(setup, in_stock=partial(in_stock.plain_batch_norm, settings.eps))
    return setup


def _standardising_and_scaling(
    eps: float, roles: Sequence[str], blobs: Sequence[Any]
) -> tuple[Any, Any]:
    named = {role: blob.ravel() for role, blob in zip(roles, blobs)}
    factor = named["weight"] * (named["variance"] + eps) ** -0.5
    return factor, named["bias"] - named["mean"] * factor


def _with_own_scale(given: Given, blobs: list[Blob], eps: float, uses_stored: bool) -> Setup:
    """These keep moving averages, where BVLC's keeps sums."""
    roles = [blob.role for blob in blobs]
    channel_map = partial(_standardising_and_scaling, eps, roles) if uses_stored else None
    rewrite = partial(in_stock.batch_norm_and_scale, eps, roles)
    traits = Traits(normalises=True, channel_map=channel_map)
    return Setup(given.inputs, traits, blobs, in_stock=rewrite)


def _scales_itself(settings: Message) -> bool:
    has_filler = settings.HasField("scale_filler") or settings.HasField("bias_filler")
    return settings.scale_bias or has_filler


def _nvcaffe(given: Given) -> Setup:
    settings, channels = given.settings, (_channels(given),)
    filler = settings.scale_filler if settings.HasField("scale_filler") else {"value": 1}
    blobs = [
        _statistic("mean", channels),
        _statistic("variance", channels),
        Blob("unused", (1,), {"value": 1}, multiplier=0),
        Blob("weight", channels, filler, multiplier=1),
        Blob("bias", channels, settings.bias_filler, multiplier=1),
    ]
    eps = max(settings.eps, SMALLEST_NVCAFFE_EPS)
    return _with_own_scale(given, blobs, eps, uses_stored=not given.training)


def _adapt(settings: Message, blobs: Sequence[Any]) -> None:
    """Before 0.16, NVCaffe stored five blobs without being asked."""
    if len(blobs) == 5 and not _scales_itself(settings):
        settings.scale_filler.value = 1


def _arrange(blobs: list[Any]) -> list[Any]:
    """Those versions put the scale and the bias first, and could give each blob four axes."""
    if len(blobs) != 5:
        return blobs
    if blobs[4].size == 1 < blobs[2].size:
        blobs = [*blobs[2:], *blobs[:2]]
    return [blob.ravel() for blob in blobs]


def _fork(given: Given) -> Setup:
    settings, shape = given.settings, (1, _channels(given))
    multiplier = 0 if settings.frozen else None
    blobs = [
        Blob("weight", shape, settings.slope_filler, multiplier=multiplier),
        Blob("bias", shape, settings.bias_filler, multiplier=multiplier),
        _statistic("mean", shape),
        _statistic("variance", shape, start=1 if settings.frozen else 0),
    ]
    return _with_own_scale(given, blobs, settings.eps, settings.frozen or not given.training)


TYPES = [
    LayerType(
        "BatchNorm",
        _batch_norm,
        "batch_norm_param",
        """use_global_stats:bool@1 moving_average_fraction:float@2=0.999 eps:float@3=1e-5
        scale_filler:Filler@5 bias_filler:Filler@6 scale_bias:bool@7 engine:Engine@15""",
        adapt=_adapt,
        arrange=_arrange,
    ),
    LayerType(
        "BN",
        _fork,
        "bn_param",
        """slope_filler:Filler@1 bias_filler:Filler@2 momentum:float@3=0.9 eps:float@4=1e-5
        frozen:bool@5 engine:Engine@6""",
    ),
]
