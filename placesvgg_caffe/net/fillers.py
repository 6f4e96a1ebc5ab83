"""Initial values for parameters, drawn as Caffe's fillers draw them."""

from math import ceil, prod, sqrt

import numpy as np

from ..formats.schema import Message, choice
from ..runtime.errors import InputError
from .shapes import Shape, show

TYPES = (
    *("constant", "gaussian", "uniform", "xavier", "msra", "positive_unitball", "bilinear"),
    "dirac",  # of the torch dialect
)
_DIRAC_GAIN = 0.32  # of the filters that are left over: 0.4 of MSRA's deviation


def moments(filler: Message, shape: Shape) -> tuple[float, float]:
    """The mean and the standard deviation of what a filler draws, before any is made sparse
    or an identity."""
    outputs, inputs = (*shape, 1, 1)[:2]
    fan_in, fan_out = prod(shape) / outputs, prod(shape) / inputs
    if filler.type == "constant":
        return filler.value, 0.0
    if filler.type == "gaussian":
        return filler.mean, filler.std
    if filler.type == "uniform":
        return (filler.min + filler.max) / 2, (filler.max - filler.min) / sqrt(12)
    if filler.type == "positive_unitball":
        return 1 / fan_in, 1 / fan_in / sqrt(3)
    if filler.type == "bilinear":
        kernel = _bilinear(shape)
        return float(kernel.mean()), float(kernel.std())
    fans = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}
    gain = {"msra": 2, "dirac": _DIRAC_GAIN}.get(filler.type, 1)
    return 0.0, sqrt(gain / fans[choice(filler, "variance_norm")])


def _bilinear(shape: Shape) -> np.ndarray:
    if len(shape) != 4 or shape[2] != shape[3]:
        raise InputError(f"the bilinear filler needs square kernels, not {show(shape)}")
    factor = ceil(shape[3] / 2)
    centre = (2 * factor - 1 - factor % 2) / (2 * factor)
    ramp = 1 - np.abs(np.arange(shape[3]) / factor - centre)
    return np.outer(ramp, ramp)


def _pass_inputs_on(filters: np.ndarray) -> None:
    """Each of the first filters copies one input channel."""
    count = min(filters.shape[:2])
    centre = [side // 2 for side in filters.shape[2:]]
    filters[:count] = 0
    filters[(range(count), range(count), *centre)] = 1


def fill(filler: Message, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    if filler.type not in TYPES:
        raise InputError(f"there is no {filler.type} filler. There are: {', '.join(TYPES)}")
    if filler.type == "dirac" and len(shape) < 2:
        raise InputError("the dirac filler is for weights, not for biases")
    mean, deviation = moments(filler, shape)
    values = np.empty(shape, np.float32)
    if filler.type == "bilinear":
        values[...] = _bilinear(shape)
    elif filler.type == "positive_unitball":
        rng.random(dtype=np.float32, out=values)
        values /= values.sum(tuple(range(1, len(shape))), keepdims=True)
    elif not deviation:
        values.fill(mean)
    elif filler.type in ("uniform", "xavier"):
        rng.random(dtype=np.float32, out=values)
        values -= 0.5
        values *= deviation * sqrt(12)
        values += mean
    else:
        rng.standard_normal(dtype=np.float32, out=values)
        values *= deviation
        values += mean
    if filler.type == "dirac":
        _pass_inputs_on(values)
    if filler.sparse >= 0:  # the outputs that each input reaches, on average
        values *= rng.random(shape, np.float32) < filler.sparse / (*shape, 1)[0]
    return values
