"""Images as Python programs hold them."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image as Pillow
from PIL import ImageOps

from ..net.shapes import show
from ..runtime.errors import InputError
from .images import read_image

Image = str | PathLike[str] | np.ndarray | Pillow.Image
Images = Image | Iterable[Image]


def _is_tensor(value: object) -> bool:
    return hasattr(value, "detach") and hasattr(value, "permute")


def as_list(images: Images) -> list[Any]:
    is_array = isinstance(images, np.ndarray) and images.ndim < 4
    if (
        is_array
        or _is_tensor(images)
        or not isinstance(images, Iterable)
        or isinstance(images, str)
    ):
        return [images]
    if items := list(images):
        return items
    raise InputError("no images were given")


def pixels_of(image: object, channels: int) -> np.ndarray:
    """In BGR order, from 0 to 255."""
    if isinstance(image, str | PathLike):
        return read_image(Path(image), channels)
    if isinstance(image, Pillow.Image):
        return _from_pillow(image, channels)
    if _is_tensor(image):
        raise InputError("a tensor does not say its order of colours. Give from_rgb(tensor)")
    if isinstance(image, np.ndarray) and image.dtype.kind == "f" and image.size:
        _require_pixel_range(float(image.min()), float(image.max()))
    if not isinstance(image, np.ndarray) or image.dtype not in (np.uint8, np.float32):
        raise InputError(
            "an image must be a path, a PIL image, or an H x W x C array of 0 to 255 in BGR order"
        )
    return image


def _require_pixel_range(low: float, high: float) -> None:
    """Other libraries hand floats over as 0 to 1, or already normalised."""
    if not (low > -1 and high < 256) or 0 < high < 2:
        raise InputError(
            f"an image has values from {low:.3g} to {high:.3g}, but pixels of 0 to 255 in BGR "
            "order are needed, or from_rgb(image). The model applies its mean and scale itself"
        )


def _from_pillow(image: Pillow.Image, channels: int) -> np.ndarray:
    """As its file would be read: upright, in eight bits and without alpha."""
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # which Pillow would clip
            upright = Pillow.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        if upright.mode in ("I", "F"):  # these state no range
            _require_pixel_range(np.asarray(upright).min(), np.asarray(upright).max())
        rgb = np.asarray(upright.convert("RGB"))
    except (OSError, ValueError) as error:
        name = getattr(image, "filename", "") or "a PIL image"
        raise InputError(f"{name} cannot be used: {error}") from None
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR if channels == 3 else cv2.COLOR_RGB2GRAY)


def from_rgb(images: Any) -> Any:
    """RGB images as a `Model` takes them. Arrays are H x W x C and tensors C x H x W: alone,
    stacked or in a list. They hold bytes, or floats from 0 to 1."""
    if isinstance(images, list | tuple):
        return list(map(from_rgb, images))
    if _is_tensor(images) and images.dim() in (3, 4):
        tensor = images.detach().cpu().movedim(-3, -1)
        images = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    array = np.asarray(images)
    if array.ndim not in (3, 4) or array.shape[-1] not in (1, 3):
        raise InputError(
            f"from_rgb takes H x W x 3 arrays or 3 x H x W tensors, not {show(array.shape)}"
        )
    if array.dtype != np.uint8:
        if array.dtype.kind != "f" or not (array.min() > -0.25 and array.max() < 1.25):
            raise InputError("from_rgb takes bytes, or floats from 0 to 1 that are not normalised")
        array = (255 * array.clip(0, 1)).round().astype(np.uint8)
    return np.ascontiguousarray(array[..., ::-1])
