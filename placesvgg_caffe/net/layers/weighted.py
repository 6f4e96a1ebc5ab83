"""Layers that multiply their input by weights."""

from dataclasses import replace
from functools import partial
from math import prod

from ...formats.schema import Message
from ..shapes import Shape, axis_of, image_size
from ..traits import Traits
from ..window import convolution_window, deconvolution_window
from . import in_stock
from .record import Blob, Given, LayerType, Setup, require, support


def _weight_and_bias(settings: Message, weight: Shape, outputs: int) -> list[Blob]:
    require(outputs, "num_output is missing or zero")
    blobs = [Blob("weight", weight, settings.weight_filler)]
    if settings.bias_term:
        blobs.append(Blob("bias", (outputs,), settings.bias_filler))
    return blobs


def _require_groups(given: Given, outputs: int, groups: int) -> None:
    image_size(given.inputs[0])
    channels = given.inputs[0][1]
    support(given.settings.axis == 1, "a convolution whose axis is not 1")
    require(
        groups and channels % groups == 0 and outputs % groups == 0,
        f"group {groups} must divide {channels} inputs and {outputs} outputs",
    )


def _convolving(given: Given, outputs: int, groups: int) -> Setup:
    _require_groups(given, outputs, groups)
    batch, channels, *size = given.inputs[0]
    window = convolution_window(given.settings, tuple(size))
    weight = (outputs, channels // groups, *window.kernel)
    traits = Traits(fan_in=prod(weight[1:]), takes_channel_map=True)
    blobs = _weight_and_bias(given.settings, weight, outputs)
    return Setup([(batch, outputs, *window.output)], traits, blobs, window)


def _convolution(given: Given) -> Setup:
    return _convolving(given, given.settings.num_output, given.settings.group)


def _in_groups(given: Given, outputs: int, groups: int) -> Setup:
    rewrite = partial(in_stock.grouped_convolution, given.spec, outputs, groups)
    return replace(_convolving(given, outputs, groups), in_stock=rewrite)


def _by_channel(given: Given) -> Setup:
    """It ignores num_output and group."""
    channels = given.inputs[0][axis_of(1, given.inputs[0])]
    return _in_groups(given, channels, channels)


def _by_group(given: Given) -> Setup:
    """A convolution under another name, for a quicker kernel."""
    return _in_groups(given, given.settings.num_output, given.settings.group)


def _deconvolution(given: Given) -> Setup:
    settings = given.settings
    outputs, groups = settings.num_output, settings.group
    _require_groups(given, outputs, groups)
    batch, channels, *size = given.inputs[0]
    window = deconvolution_window(settings, tuple(size))
    weight = (channels, outputs // groups, *window.kernel)
    overlap = max(1, prod(window.kernel) // prod(window.stride))
    traits = Traits(fan_in=channels // groups * overlap)
    blobs = _weight_and_bias(settings, weight, outputs)
    return Setup([(batch, outputs, *window.output)], traits, blobs)


def _inner_product(given: Given) -> Setup:
    settings, shape = given.settings, given.inputs[0]
    axis = axis_of(settings.axis, shape)
    inputs, outputs = prod(shape[axis:]), settings.num_output
    weight = (inputs, outputs) if settings.transpose else (outputs, inputs)
    traits = Traits(fan_in=inputs, takes_channel_map=axis == 1 and not settings.transpose)
    return Setup([(*shape[:axis], outputs)], traits, _weight_and_bias(settings, weight, outputs))


TYPES = [
    LayerType(
        "Convolution",
        _convolution,
        "convolution_param",
        """num_output:uint32@1 pad:uint32[]@3 kernel_size:uint32[]@4 stride:uint32[]@6
        dilation:uint32[]@18 kernel_h:uint32@11 kernel_w:uint32@12 stride_h:uint32@13
        stride_w:uint32@14 pad_h:uint32@9 pad_w:uint32@10 group:uint32@5=1 bias_term:bool@2=true
        weight_filler:Filler@7 bias_filler:Filler@8 engine:Engine@15 axis:int32@16=1
        force_nd_im2col:bool@17""",
    ),
    LayerType(
        "InnerProduct",
        _inner_product,
        "inner_product_param",
        """num_output:uint32@1 bias_term:bool@2=true weight_filler:Filler@3 bias_filler:Filler@4
        axis:int32@5=1 transpose:bool@6""",
    ),
    LayerType("Deconvolution", _deconvolution, "convolution_param"),
    LayerType("ConvolutionDepthwise", _by_channel, "convolution_param"),
    LayerType("DepthwiseConvolution", _by_group, "convolution_param"),
]
