"""Pooling."""

from ...formats.schema import choice
from ..shapes import image_size
from ..traits import Traits
from ..window import SIDES, pooling_window
from .record import Given, LayerType, Setup, require

_TRAITS = {"MAX": Traits(pools="max", gain=1.4), "AVE": Traits(pools="average")}


def _pooling(given: Given) -> Setup:
    shape, method = given.inputs[0], choice(given.settings, "pool")
    require(method in _TRAITS, f"{method} pooling is not supported")
    window = pooling_window(given.settings, image_size(shape))
    return Setup([(*shape[:2], *window.output)], _TRAITS[method], window=window)


TYPES = [
    LayerType(
        "Pooling",
        _pooling,
        "pooling_param",
        f"""pool:Pool kernel_size:uint32 stride:uint32=1 pad:uint32 {SIDES} global_pooling:bool
        round_mode:Round engine:Engine""",
        enums={"Pool": "MAX AVE STOCHASTIC", "Round": "CEIL FLOOR"},
    ),
]
