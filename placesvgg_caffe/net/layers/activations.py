"""Layers whose output has the shape of their input."""

from math import sqrt

from ...formats.schema import choice
from ..shapes import axis_of, show
from ..traits import Mixture, Traits
from .record import MANY, Blob, Given, LayerType, Setup, elementwise, require


def _relu(given: Given) -> Setup:
    is_plain = not given.settings.negative_slope
    return Setup(given.inputs, Traits(rectifies=is_plain, keeps_positives=True, gain=sqrt(0.5)))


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


TYPES = [
    LayerType("ReLU", _relu, "relu_param", "negative_slope:float engine:Engine"),
    LayerType("PReLU", _prelu, "prelu_param", "filler:Filler channel_shared:bool"),
    LayerType("Dropout", _dropout, "dropout_param", "dropout_ratio:float=0.5"),
    LayerType(
        "Eltwise",
        _eltwise,
        "eltwise_param",
        "operation:Operation=SUM coeff:float[] stable_prod_grad:bool=true",
        enums={"Operation": "PROD SUM MAX"},
        bottoms=(2, MANY),
    ),
    LayerType("Power", _power, "power_param", "power:float=1 scale:float=1 shift:float"),
    LayerType("ELU", _keeping_positives, "elu_param", "alpha:float=1"),
    LayerType("AbsVal", _keeping_positives),
    LayerType("BNLL", elementwise),
    LayerType("Exp", _with_base, "exp_param", "base:float=-1 scale:float=1 shift:float"),
    LayerType("Log", _with_base, "log_param", "base:float=-1 scale:float=1 shift:float"),
    LayerType("Threshold", elementwise, "threshold_param", "threshold:float"),
    LayerType("Sigmoid", _sigmoid, "sigmoid_param", "engine:Engine"),
    LayerType("TanH", elementwise, "tanh_param", "engine:Engine"),
    LayerType("Softmax", _softmax, "softmax_param", "axis:int32=1 engine:Engine"),
]
