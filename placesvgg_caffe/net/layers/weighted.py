"""Layers that multiply their input by weights."""

from math import prod

from ...formats.schema import Message
from ..shapes import Shape, axis_of, image_size
from ..traits import Traits
from ..window import SIDES, convolution_window
from .record import Blob, Given, LayerType, Setup, require

_WEIGHTS = "bias_term:bool=true weight_filler:Filler bias_filler:Filler"


def _weight_and_bias(settings: Message, weight: Shape) -> list[Blob]:
    require(settings.num_output, "num_output is missing or zero")
    blobs = [Blob("weight", weight, settings.weight_filler)]
    if settings.bias_term:
        blobs.append(Blob("bias", (settings.num_output,), settings.bias_filler))
    return blobs


def _convolution(given: Given) -> Setup:
    settings, shape = given.settings, given.inputs[0]
    size = image_size(shape)
    batch, channels = shape[:2]
    groups, outputs = settings.group, settings.num_output
    require(settings.axis == 1, "only axis 1 is supported")
    require(
        groups and channels % groups == 0 and outputs % groups == 0,
        f"group {groups} must divide {channels} inputs and {outputs} outputs",
    )
    window = convolution_window(settings, size)
    weight = (outputs, channels // groups, *window.kernel)
    traits = Traits(fan_in=prod(weight[1:]), takes_channel_map=True)
    blobs = _weight_and_bias(settings, weight)
    return Setup([(batch, outputs, *window.output)], traits, blobs, window)


def _inner_product(given: Given) -> Setup:
    settings, shape = given.settings, given.inputs[0]
    axis = axis_of(settings.axis, shape)
    inputs, outputs = prod(shape[axis:]), settings.num_output
    weight = (inputs, outputs) if settings.transpose else (outputs, inputs)
    traits = Traits(fan_in=inputs, takes_channel_map=axis == 1 and not settings.transpose)
    return Setup([(*shape[:axis], outputs)], traits, _weight_and_bias(settings, weight))


TYPES = [
    LayerType(
        "Convolution",
        _convolution,
        "convolution_param",
        f"""num_output:uint32 pad:uint32[] kernel_size:uint32[] stride:uint32[] dilation:uint32[]
        {SIDES} group:uint32=1 {_WEIGHTS} engine:Engine axis:int32=1 force_nd_im2col:bool""",
    ),
    LayerType(
        "InnerProduct",
        _inner_product,
        "inner_product_param",
        f"num_output:uint32 {_WEIGHTS} axis:int32=1 transpose:bool",
    ),
]
