"""The crops that a net is tested on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Size = tuple[int, int]


def as_size(size: int | Sequence[int]) -> Size:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def as_stored(size: Size) -> int | Size:
    """Our files give a square by its side."""
    return size[0] if size[0] == size[1] else size


class View(NamedTuple):
    top: int
    left: int
    mirrored: bool = False


def standard_views(size: Size, crop: Size, count: int) -> list[View]:
    """The centre alone, or four corners and the centre and then their mirrors, as in pycaffe."""
    bottom, right = size[0] - crop[0], size[1] - crop[1]
    places = [(0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2)]
    if count == 1:
        return [View(*places[-1])]
    return [View(*place, mirrored) for mirrored in (False, True) for place in places]


def centre_index(count: int) -> int:
    return 0 if count == 1 else 4


def cut(images: Any, views: Sequence[View], crop: Size, library: Any = np) -> Any:
    """N x H x W x C images as N * views crops, each image's together. `library` may be torch."""
    crops = []
    for top, left, mirrored in views:
        part = images[:, top : top + crop[0], left : left + crop[1]]
        crops.append(library.flip(part, (2,)) if mirrored else part)
    return library.stack(crops, 1).reshape(-1, *crop, images.shape[3])
