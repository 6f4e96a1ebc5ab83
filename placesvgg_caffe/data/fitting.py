"""Bringing a photograph to the size that a model's views are cut from."""

from typing import NamedTuple

import numpy as np

from .images import resize
from .views import Size

FILTERS = ("bilinear", "bicubic")


class Resize(NamedTuple):
    """How PyTorch's models were shown their images. Without one, it is Caffe's way."""

    filter: str  # which antialiases
    keeps_aspect: bool  # by cutting the centre out, instead of squashing

    def __str__(self) -> str:
        return f"{self.filter} {'crop' if self.keeps_aspect else 'squash'}"


RESIZES = {str(how): how for how in (Resize(f, keeps) for f in FILTERS for keeps in (True, False))}


def seen_part(shape: Size, size: Size, how: Resize | None) -> tuple[float, float, float, float]:
    """The left, top, right and bottom of what is kept of an image."""
    if not (how and how.keeps_aspect):
        return 0, 0, shape[1], shape[0]
    zoom = max(size[0] / shape[0], size[1] / shape[1])
    edges = []
    for side, wanted in zip(shape, size):
        # On the grid that resizing the whole image would give.
        resized = max(wanted, int(side * zoom + 1e-6))
        start = round((resized - wanted) / 2)  # as torchvision rounds
        edges.append((start * side / resized, min(side, (start + wanted) * side / resized)))
    (top, bottom), (left, right) = edges
    return left, top, right, bottom


def fit(image: np.ndarray, size: Size, how: Resize | None) -> np.ndarray:
    if how is None or image.shape[:2] == size:
        return resize(image, size)
    from PIL import Image

    box = seen_part(image.shape[:2], size, how)
    # Pillow takes bytes in one or three channels, and floats in one.
    is_whole = image.dtype == np.uint8 and image.shape[2] == 3
    parts = [image] if is_whole else list(image.transpose(2, 0, 1))
    method = Image.Resampling[how.filter.upper()]
    resized = (Image.fromarray(part).resize(size[::-1], method, box) for part in parts)
    return np.dstack(list(map(np.asarray, resized)))
