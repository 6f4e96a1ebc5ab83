"""Initial values for parameters, drawn as Caffe's fillers draw them."""

from math import prod, sqrt

import numpy as np

from ..formats.schema import choice
from ..runtime.errors import InputError
from .graph import Layer, Param

TYPES = ("constant", "gaussian", "uniform", "xavier", "msra")


def lacks_filler(layer: Layer) -> bool:
    """Whether a layer's weights default to zero, as they do even when `std` is given alone."""
    filler = layer.params[0].filler
    named = filler.HasField("type") or filler.value
    return layer.traits.multiplies and not named


def moments(param: Param) -> tuple[float, float]:
    """The mean and the standard deviation of the parameter's filler."""
    filler = param.filler
    if filler.type not in TYPES or filler.sparse >= 0:
        kind = filler.type if filler.sparse < 0 else "sparse"
        raise InputError(f"{param.key}: no {kind} filler; supported: {', '.join(TYPES)}")
    if filler.type == "constant":
        return filler.value, 0.0
    if filler.type == "gaussian":
        return filler.mean, filler.std
    if filler.type == "uniform":
        return (filler.min + filler.max) / 2, (filler.max - filler.min) / sqrt(12)
    outputs, inputs = (*param.shape, 1, 1)[:2]
    fan_in, fan_out = prod(param.shape) / outputs, prod(param.shape) / inputs
    fans = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}
    gain = 2 if filler.type == "msra" else 1
    return 0.0, sqrt(gain / fans[choice(filler, "variance_norm")])


def fill(param: Param, rng: np.random.Generator) -> np.ndarray:
    mean, deviation = moments(param)
    values = np.empty(param.shape, np.float32)
    if not deviation:
        values.fill(mean)
        return values
    if param.filler.type in ("uniform", "xavier"):
        rng.random(dtype=np.float32, out=values)
        values -= 0.5
        deviation *= sqrt(12)
    else:
        rng.standard_normal(dtype=np.float32, out=values)
    values *= deviation
    values += mean
    return values
