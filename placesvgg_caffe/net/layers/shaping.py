"""Layers that move or sum values."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle, pairwise
from math import prod

from ...formats.schema import Message
from ..shapes import Shape, axis_of, image_size, show
from ..traits import Traits
from . import in_stock
from .record import MANY, Given, LayerType, Setup, require


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def concat_axis(settings: Message) -> int:
    return settings.concat_dim if settings.HasField("concat_dim") else settings.axis


def _concat(given: Given) -> Setup:
    inputs, first = given.inputs, given.inputs[0]
    axis = axis_of(concat_axis(given.settings), first)
    rests = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in inputs}
    require(len(rests) == 1, f"cannot join {' and '.join(map(show, inputs))} on axis {axis}")
    length = sum(shape[axis] for shape in inputs)
    return Setup([_with_length(first, axis, length)])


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


def slice_axis(settings: Message) -> int:
    return settings.slice_dim if settings.HasField("slice_dim") else settings.axis


def _slice(given: Given) -> Setup:
    shape, count = given.inputs[0], max(1, len(given.spec.top))
    axis, points = axis_of(slice_axis(given.settings), shape), list(given.settings.slice_point)
    if points:
        require(len(points) == count - 1, "needs one slice_point fewer than tops")
        lengths = [stop - start for start, stop in pairwise([0, *points, shape[axis]])]
        require(min(lengths) > 0, f"slice_point must rise, and stay below {shape[axis]}")
    else:
        require(shape[axis] % count == 0, f"{count} tops do not divide {shape[axis]} evenly")
        lengths = [shape[axis] // count] * count
    outputs = [_with_length(shape, axis, length) for length in lengths]
    return Setup(outputs, Traits(fixes_batch=axis == 0))


def _tile(given: Given) -> Setup:
    shape, tiles = given.inputs[0], given.settings.tiles
    axis = axis_of(given.settings.axis, shape)
    require(tiles > 0, "tiles is missing or zero")
    return Setup([_with_length(shape, axis, shape[axis] * tiles)])


def crop_offsets(settings: Message, shape: Sequence[int]) -> dict[int, int]:
    """For each axis that a Crop layer cuts."""
    axes = range(axis_of(settings.axis, shape), len(shape))
    offsets = list(settings.offset) or [0]
    require(len(offsets) in (1, len(axes)), f"needs one offset, or {len(axes)}")
    return dict(zip(axes, cycle(offsets)))


def _crop(given: Given) -> Setup:
    shape, wanted = given.inputs
    require(len(shape) == len(wanted), f"cannot cut {show(wanted)} from {show(shape)}")
    output = list(shape)
    for axis, offset in crop_offsets(given.settings, shape).items():
        require(
            offset + wanted[axis] <= shape[axis],
            f"cannot cut {show(wanted)} from {show(shape)} at offset {offset}",
        )
        output[axis] = wanted[axis]
    return Setup([tuple(output)])


def _reduction(given: Given) -> Setup:
    shape = given.inputs[0]
    return Setup([shape[: axis_of(given.settings.axis, shape)]])


def _shuffle_channel(given: Given) -> Setup:
    shape, groups = given.inputs[0], given.settings.group
    image_size(shape)
    require(groups and shape[1] % groups == 0, f"group {groups} must divide {shape[1]} channels")
    return Setup([shape], in_stock=partial(in_stock.shuffle, shape, groups))


def _split(given: Given) -> Setup:
    return Setup(given.inputs * len(given.spec.top), Traits(rearranges=True))


def _silence(given: Given) -> Setup:
    return Setup([])


TYPES = [
    LayerType(
        "Concat", _concat, "concat_param", "axis:int32@2=1 concat_dim:uint32@1=1", bottoms=(1, MANY)
    ),
    LayerType("Flatten", _flatten, "flatten_param", "axis:int32@1=1 end_axis:int32@2=-1"),
    LayerType(
        "Reshape", _reshape, "reshape_param", "shape:Shape@1 axis:int32@2 num_axes:int32@3=-1"
    ),
    LayerType(
        "Slice", _slice, "slice_param", "axis:int32@3=1 slice_point:uint32[]@2 slice_dim:uint32@1=1"
    ),
    LayerType("Tile", _tile, "tile_param", "axis:int32@1=1 tiles:int32@2"),
    LayerType("Crop", _crop, "crop_param", "axis:int32@1=2 offset:uint32[]@2", bottoms=(2, 2)),
    LayerType(
        "Reduction",
        _reduction,
        "reduction_param",
        "operation:Reducing@1=SUM axis:int32@2 coeff:float@3=1",
        enums={"Reducing": "SUM@1 ASUM@2 SUMSQ@3 MEAN@4"},
    ),
    LayerType("ShuffleChannel", _shuffle_channel, "shuffle_channel_param", "group:uint32@1=1"),
    LayerType("Split", _split, copies=True),
    LayerType("Silence", _silence, bottoms=(1, MANY)),
]
