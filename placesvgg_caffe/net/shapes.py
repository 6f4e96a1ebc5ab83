"""The shapes of blobs."""

from collections.abc import Sequence

from ..runtime.errors import InputError, Unsupported

Shape = tuple[int, ...]


def show(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def axis_of(axis: int, shape: Sequence[int]) -> int:
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"axis {axis} is outside its {show(shape)} input")
    return axis % len(shape)


def image_size(shape: Shape) -> Shape:
    """The height and the width."""
    if len(shape) != 4:
        raise Unsupported(f"a window on {len(shape)} axes instead of N x C x H x W")
    return shape[2:]
