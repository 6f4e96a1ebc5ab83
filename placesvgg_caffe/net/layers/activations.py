"""Layers whose output has the shape of their input."""

from functools import partial
from math import sqrt

from ...formats.schema import choice
from ..shapes import axis_of, show
from ..traits import Mixture, Traits
from . import in_stock
from .record import MANY, Blob, Given, LayerType, Setup, elementwise, require


def _relu(given: Given) -> Setup:
    is_plain = not given.settings.negative_slope
    traits = Traits(rectifies=is_plain, keeps_positives=True, flat_at_zero=is_plain, gain=sqrt(0.5))
    return Setup(given.inputs, traits)


def _clipping(given: Given, low: float, high: float) -> Setup:
    require(low < high, "min must be below max")
    traits = Traits(flat_at_zero=low >= 0, gain=sqrt(0.5))
    return Setup(given.inputs, traits, in_stock=partial(in_stock.clip, low, high))


def _relu6(given: Given) -> Setup:
    return _clipping(given, 0, 6)


def _clip(given: Given) -> Setup:
    return _clipping(given, given.settings.min, given.settings.max)


def _swish(given: Given) -> Setup:
    return Setup(given.inputs, in_stock=partial(in_stock.swish, given.settings.beta))


def _axpy(given: Given) -> Setup:
    gates, x, y = given.inputs
    require(x == y, f"its inputs differ: {show(x)} and {show(y)}")
    require(gates in (x[:2], (*x[:2], 1, 1)), f"{show(gates)} is no factor for each channel")
    return Setup([x], in_stock=in_stock.axpy)


def _prelu(given: Given) -> Setup:
    settings, shape = given.settings, given.inputs[0]
    channels = shape[axis_of(1, shape)]
    filler = settings.filler if settings.HasField("filler") else {"value": 0.25}
    slopes = Blob("slopes", () if settings.channel_shared else (channels,), filler)
    return Setup(given.inputs, Traits(keeps_positives=True, gain=sqrt(0.5)), [slopes])


def _dropout(given: Given) -> Setup:
    require(0 <= given.settings.dropout_ratio < 1, "dropout_ratio must be in [0, 1)")
    return Setup(given.inputs, Traits(rearranges=True))


def _eltwise(given: Given) -> Setup:
    inputs, coefficients = given.inputs, tuple(given.settings.coeff)
    require(len(set(inputs)) == 1, f"its inputs differ: {' and '.join(map(show, inputs))}")
    require(len(coefficients) in (0, len(inputs)), "needs one coeff per bottom")
    if choice(given.settings, "operation") != "SUM":
        return Setup(inputs[:1])
    return Setup(inputs[:1], Traits(mixture=Mixture(coefficients or (1.0,) * len(inputs))))


def _power(given: Given) -> Setup:
    settings = given.settings
    if settings.power != 1:
        return Setup(given.inputs)
    return Setup(given.inputs, Traits(mixture=Mixture((settings.scale,), settings.shift)))


def _keeping_positives(given: Given) -> Setup:
    return Setup(given.inputs, Traits(keeps_positives=True))


def _with_base(given: Given) -> Setup:
    base = given.settings.base
    require(base == -1 or (base > 0 and base != 1), "base must be above 0 and not 1, or -1 for e")
    return Setup(given.inputs)


def _sigmoid(given: Given) -> Setup:
    return Setup(given.inputs, Traits(squashes="each"))


def _softmax(given: Given) -> Setup:
    axis_of(given.settings.axis, given.inputs[0])
    return Setup(given.inputs, Traits(squashes="together"))


_BASE = "base:float@1=-1 scale:float@2=1 shift:float@3"

TYPES = [
    LayerType("ReLU", _relu, "relu_param", "negative_slope:float@1 engine:Engine@2"),
    LayerType("PReLU", _prelu, "prelu_param", "filler:Filler@1 channel_shared:bool@2"),
    LayerType("Dropout", _dropout, "dropout_param", "dropout_ratio:float@1=0.5"),
    LayerType(
        "Eltwise",
        _eltwise,
        "eltwise_param",
        "operation:Operation@1=SUM coeff:float[]@2 stable_prod_grad:bool@3=true",
        enums={"Operation": "PROD SUM MAX"},
        bottoms=(2, MANY),
    ),
    LayerType("Power", _power, "power_param", "power:float@1=1 scale:float@2=1 shift:float@3"),
    LayerType("ELU", _keeping_positives, "elu_param", "alpha:float@1=1"),
    LayerType("AbsVal", _keeping_positives),
    LayerType("BNLL", elementwise),
    LayerType("Exp", _with_base, "exp_param", _BASE),
    LayerType("Log", _with_base, "log_param", _BASE),
    LayerType("Threshold", elementwise, "threshold_param", "threshold:float@1"),
    LayerType("Sigmoid", _sigmoid, "sigmoid_param", "engine:Engine@1"),
    LayerType("TanH", elementwise, "tanh_param", "engine:Engine@1"),
    LayerType("Softmax", _softmax, "softmax_param", "axis:int32@2=1 engine:Engine@1"),
    LayerType("ReLU6", _relu6),
    LayerType("Clip", _clip, "clip_param", "min:float@1 max:float@2"),
    LayerType("Swish", _swish, "swish_param", "beta:float@1=1"),
    LayerType("Axpy", _axpy, bottoms=(3, 3)),
]
