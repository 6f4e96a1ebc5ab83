"""Layers that only move values."""

from collections.abc import Sequence
from math import prod

from ...formats.schema import Message
from ..shapes import axis_of, show
from ..traits import Traits
from .record import MANY, Given, LayerType, Setup, require


def concat_axis(settings: Message) -> int:
    return settings.concat_dim if settings.HasField("concat_dim") else settings.axis


def _concat(given: Given) -> Setup:
    inputs, first = given.inputs, given.inputs[0]
    axis = axis_of(concat_axis(given.settings), first)
    rests = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in inputs}
    require(len(rests) == 1, f"cannot join {' and '.join(map(show, inputs))} on axis {axis}")
    length = sum(shape[axis] for shape in inputs)
    return Setup([(*first[:axis], length, *first[axis + 1 :])])


def _flatten(given: Given) -> Setup:
    shape = given.inputs[0]
    start = axis_of(given.settings.axis, shape)
    stop = axis_of(given.settings.end_axis, shape) + 1
    flat = (*shape[:start], prod(shape[start:stop]), *shape[stop:])
    return Setup([flat], Traits(rearranges=True))


def reshaped(shape: Sequence[int], dims: Sequence[int], axis: int, num_axes: int) -> list[int]:
    """A Reshape layer's target for `shape`, with its -1 left in."""
    start = axis if axis >= 0 else len(shape) + axis + 1
    stop = len(shape) if num_axes < 0 else start + num_axes
    middle = []
    for index, dim in enumerate(dims, start):
        require(dim or index < len(shape), "a dim of 0 has no axis to copy")
        middle.append(dim or shape[index])
    return [*shape[:start], *middle, *shape[stop:]]


def _reshape(given: Given) -> Setup:
    settings, before = given.settings, given.inputs[0]
    dims = list(settings.shape.dim)
    target = reshaped(before, dims, settings.axis, settings.num_axes)
    rest = prod(before) // abs(prod(target))
    shape = tuple(rest if dim == -1 else dim for dim in target)
    require(
        target.count(-1) <= 1 and prod(shape) == prod(before) and min(shape, default=1) > 0,
        f"cannot reshape {show(before)} to {show(target)}",
    )
    fixes_batch = settings.axis == 0 and bool(dims) and dims[0] > 0
    return Setup([shape], Traits(rearranges=True, fixes_batch=fixes_batch))


def _split(given: Given) -> Setup:
    return Setup(given.inputs * len(given.spec.top), Traits(rearranges=True))


def _silence(given: Given) -> Setup:
    return Setup([])


TYPES = [
    LayerType(
        "Concat", _concat, "concat_param", "axis:int32=1 concat_dim:uint32=1", bottoms=(1, MANY)
    ),
    LayerType("Flatten", _flatten, "flatten_param", "axis:int32=1 end_axis:int32=-1"),
    LayerType("Reshape", _reshape, "reshape_param", "shape:Shape axis:int32 num_axes:int32=-1"),
    LayerType("Split", _split),
    LayerType("Silence", _silence, bottoms=(1, MANY)),
]
