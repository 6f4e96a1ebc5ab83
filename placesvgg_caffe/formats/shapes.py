"""For each layer type: how many blobs it takes, and the shapes of its outputs and parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

from ..runtime.errors import InputError
from . import schema
from .schema import Message
from .window import Window, convolution_window, pooling_window

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Inferred:
    outputs: list[Shape]
    params: Sequence[tuple[Shape, Message]] = ()  # each with its filler
    window: Window | None = None


def show(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def axis_of(axis: int, shape: Sequence[int]) -> int:
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"axis {axis} is outside its {show(shape)} input")
    return axis % len(shape)


def concat_axis(param: Message) -> int:
    return param.concat_dim if param.HasField("concat_dim") else param.axis


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def _image(shape: Shape) -> Shape:
    _require(len(shape) == 4, f"needs an N x C x H x W input, not {show(shape)}")
    return shape


def _weight_and_bias(param: Message, weight: Shape) -> list[tuple[Shape, Message]]:
    _require(param.num_output, "num_output is missing or zero")
    bias = [((param.num_output,), param.bias_filler)] if param.bias_term else []
    return [(weight, param.weight_filler), *bias]


def _same(spec: Message, inputs: list[Shape]) -> Inferred:
    return Inferred(inputs)


def _convolution(spec: Message, inputs: list[Shape]) -> Inferred:
    param, (batch, channels, *_) = spec.convolution_param, _image(inputs[0])
    _require(param.axis == 1, "only axis 1 is supported")
    _require(
        param.group and not channels % param.group and not param.num_output % param.group,
        f"group {param.group} must divide {channels} inputs and {param.num_output} outputs",
    )
    window = convolution_window(param, inputs[0][2:])
    params = _weight_and_bias(param, (param.num_output, channels // param.group, *window.kernel))
    return Inferred([(batch, param.num_output, *window.output)], params, window)


def _pooling(spec: Message, inputs: list[Shape]) -> Inferred:
    window = pooling_window(spec.pooling_param, _image(inputs[0])[2:])
    return Inferred([(*inputs[0][:2], *window.output)], window=window)


def _inner_product(spec: Message, inputs: list[Shape]) -> Inferred:
    param = spec.inner_product_param
    axis = axis_of(param.axis, inputs[0])
    weight = (param.num_output, prod(inputs[0][axis:]))
    params = _weight_and_bias(param, weight[::-1] if param.transpose else weight)
    return Inferred([(*inputs[0][:axis], param.num_output)], params)


def _dropout(spec: Message, inputs: list[Shape]) -> Inferred:
    _require(0 <= spec.dropout_param.dropout_ratio < 1, "dropout_ratio must be in [0, 1)")
    return Inferred(inputs)


def _lrn(spec: Message, inputs: list[Shape]) -> Inferred:
    _require(spec.lrn_param.local_size % 2, "local_size must be odd")
    return Inferred([_image(inputs[0])])


def _concat(spec: Message, inputs: list[Shape]) -> Inferred:
    axis = axis_of(concat_axis(spec.concat_param), inputs[0])
    rests = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in inputs}
    _require(len(rests) == 1, f"cannot join {' and '.join(map(show, inputs))} on axis {axis}")
    length = sum(shape[axis] for shape in inputs)
    return Inferred([(*inputs[0][:axis], length, *inputs[0][axis + 1 :])])


def _eltwise(spec: Message, inputs: list[Shape]) -> Inferred:
    _require(len(set(inputs)) == 1, f"its inputs differ: {' and '.join(map(show, inputs))}")
    _require(len(spec.eltwise_param.coeff) in (0, len(inputs)), "needs one coeff per bottom")
    return Inferred(inputs[:1])


def _batch_norm(spec: Message, inputs: list[Shape]) -> Inferred:
    channels = inputs[0][axis_of(1, inputs[0])]
    return Inferred(inputs, [((count,), schema.Filler()) for count in (channels, channels, 1)])


def _scale(spec: Message, inputs: list[Shape]) -> Inferred:
    param = spec.scale_param
    axis = axis_of(param.axis, inputs[0])
    if len(inputs) == 2:
        shape, params = inputs[1], []
        _require(inputs[0][axis : axis + len(shape)] == shape, "its second bottom does not fit")
    else:
        shape = inputs[0][axis : None if param.num_axes < 0 else axis + param.num_axes]
        params = [(shape, param.filler if param.HasField("filler") else schema.Filler(value=1))]
    return Inferred(inputs[:1], params + [(shape, param.bias_filler)] * param.bias_term)


def _flatten(spec: Message, inputs: list[Shape]) -> Inferred:
    shape, param = inputs[0], spec.flatten_param
    start, stop = axis_of(param.axis, shape), axis_of(param.end_axis, shape) + 1
    return Inferred([(*shape[:start], prod(shape[start:stop]), *shape[stop:])])


def reshaped(param: Message, shape: Sequence[int]) -> list[int]:
    """A Reshape layer's target for `shape`, with its -1 left in."""
    start = param.axis if param.axis >= 0 else len(shape) + param.axis + 1
    stop = len(shape) if param.num_axes < 0 else start + param.num_axes
    copied = [start + i for i, dim in enumerate(param.shape.dim) if dim == 0]
    _require(all(axis < len(shape) for axis in copied), "a dim of 0 has no axis to copy")
    middle = [dim or shape[start + i] for i, dim in enumerate(param.shape.dim)]
    return [*shape[:start], *middle, *shape[stop:]]


def _reshape(spec: Message, inputs: list[Shape]) -> Inferred:
    target = reshaped(spec.reshape_param, inputs[0])
    rest = prod(inputs[0]) // abs(prod(target))
    shape = tuple(rest if dim == -1 else dim for dim in target)
    _require(
        target.count(-1) <= 1 and prod(shape) == prod(inputs[0]) and min(shape, default=1) > 0,
        f"cannot reshape {show(inputs[0])} to {show(target)}",
    )
    return Inferred([shape])


def _softmax(spec: Message, inputs: list[Shape]) -> Inferred:
    axis_of(spec.softmax_param.axis, inputs[0])
    return Inferred(inputs)


def class_axis(spec: Message, scores: Sequence[int]) -> int:
    """Where a loss or Accuracy layer finds the classes in its first bottom."""
    param = spec.accuracy_param if spec.type == "Accuracy" else spec.softmax_param
    return axis_of(param.axis, scores)


def _against_labels(spec: Message, inputs: list[Shape]) -> Inferred:
    scores, labels = inputs
    classes = scores[class_axis(spec, scores)]
    _require(
        prod(scores) == classes * prod(labels),
        f"{show(labels)} labels do not fit {show(scores)} scores",
    )
    top_k = spec.accuracy_param.top_k
    _require(1 <= top_k <= classes, f"top_k is {top_k}, but there are {classes} classes")
    return Inferred([()])


def _euclidean_loss(spec: Message, inputs: list[Shape]) -> Inferred:
    _require(prod(inputs[0]) == prod(inputs[1]), "its bottoms differ in size")
    return Inferred([()])


_MANY = 1 << 30
# type: (fewest bottoms, most bottoms, rule)
RULES: dict[str, tuple[int, int, Callable[[Message, list[Shape]], Inferred]]] = {
    "Accuracy": (2, 2, _against_labels),
    "BatchNorm": (1, 1, _batch_norm),
    "Concat": (1, _MANY, _concat),
    "Convolution": (1, 1, _convolution),
    "Dropout": (1, 1, _dropout),
    "Eltwise": (2, _MANY, _eltwise),
    "EuclideanLoss": (2, 2, _euclidean_loss),
    "Flatten": (1, 1, _flatten),
    "InnerProduct": (1, 1, _inner_product),
    "LRN": (1, 1, _lrn),
    "Pooling": (1, 1, _pooling),
    "Power": (1, 1, _same),
    "ReLU": (1, 1, _same),
    "Reshape": (1, 1, _reshape),
    "Scale": (1, 2, _scale),
    "Sigmoid": (1, 1, _same),
    "Silence": (1, _MANY, lambda spec, inputs: Inferred([])),
    "Softmax": (1, 1, _softmax),
    "SoftmaxWithLoss": (2, 2, _against_labels),
    "Split": (1, 1, lambda spec, inputs: Inferred(inputs * len(spec.top))),
    "TanH": (1, 1, _same),
}
