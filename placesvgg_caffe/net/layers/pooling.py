"""Pooling."""

from functools import partial
from math import prod

from ...formats.schema import choice
from ..shapes import image_size
from ..traits import Traits
from ..window import pooling_window, pyramid_windows
from . import in_stock
from .record import Given, LayerType, Setup, require, support

_TRAITS = {
    "MAX": Traits(pools="max", gain=1.4),
    "AVE": Traits(pools="average"),
    "STOCHASTIC": Traits(pools="stochastic"),
}


def _pooling(given: Given) -> Setup:
    settings, shape = given.settings, given.inputs[0]
    size, traits = image_size(shape), _TRAITS[choice(settings, "pool")]
    rounds_up = settings.ceil_mode and choice(settings, "round_mode") == "CEIL"
    window = pooling_window(settings, size, rounds_up)
    require(traits.pools != "stochastic" or not any(window.pad), "STOCHASTIC takes no pad")
    rewrite = None
    if settings.HasField("ceil_mode") or settings.HasField("round_mode"):
        larger = pooling_window(settings, size, rounds_up=True).output
        extra = [stock - ours for stock, ours in zip(larger, window.output)]
        rewrite = partial(in_stock.cropped_pooling, settings, extra)
    return Setup([(*shape[:2], *window.output)], traits, window=window, in_stock=rewrite)


def _pyramid(given: Given) -> Setup:
    settings, shape = given.settings, given.inputs[0]
    support(choice(settings, "pool") != "STOCHASTIC", "SPP with STOCHASTIC pooling")
    require(0 < settings.pyramid_height < 16, "pyramid_height must be from 1 to 15")
    windows = pyramid_windows(settings.pyramid_height, image_size(shape))
    if len(windows) == 1:
        return Setup([(*shape[:2], 1, 1)])
    bins = sum(prod(window.output) for window in windows)
    return Setup([(shape[0], shape[1] * bins)])


TYPES = [
    LayerType(
        "Pooling",
        _pooling,
        "pooling_param",
        """pool:Pool@1 kernel_size:uint32@2 stride:uint32@3=1 pad:uint32@4 kernel_h:uint32@5
        kernel_w:uint32@6 stride_h:uint32@7 stride_w:uint32@8 pad_h:uint32@9 pad_w:uint32@10
        global_pooling:bool@12 round_mode:Round engine:Engine@11 ceil_mode:bool=true""",
        enums={"Pool": "MAX AVE STOCHASTIC", "Round": "CEIL FLOOR"},
    ),
    LayerType("SPP", _pyramid, "spp_param", "pyramid_height:uint32@1 pool:Pool@2 engine:Engine@6"),
]
