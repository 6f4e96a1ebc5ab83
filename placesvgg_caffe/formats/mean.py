"""Means. In memory one is float32 H x W x C in BGR order; a per-channel mean is 1 x 1 x C."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..runtime.errors import InputError
from ..runtime.files import MIB, require_file
from . import wire

SIZE_LIMIT = 256 * MIB


def from_values(values: Sequence[float]) -> np.ndarray:
    return np.array(values, np.float32).reshape(1, 1, -1)


def per_channel(mean: np.ndarray) -> tuple[float, ...]:
    return tuple(round(float(value), 2) for value in mean.mean((0, 1), dtype=np.float64))


def parse_mean(text: str) -> np.ndarray:
    """A mean given as 'B,G,R', as one number, or as the name of a file."""
    try:
        values = [float(part) for part in re.split(r"[,;\s]+", text.strip("[]() "))]
    except ValueError:
        return read_mean(Path(text))
    if len(values) not in (1, 3) or not np.isfinite(values).all():
        raise InputError(f"the mean '{text}' must be a file, one number, or three as B,G,R")
    return from_values(values)


def require_pixel_range(mean: np.ndarray) -> None:
    if 0 < mean.max() < 1:
        given = per_channel(mean)
        raise InputError(
            f"the mean {','.join(map(str, given))} is for pixels of 0 to 1, but it is subtracted "
            "from pixels of 0 to 255, before any scale. Multiply it by 255, and give it as B,G,R"
        )


def read_mean(path: Path) -> np.ndarray:
    require_file(path, "mean file", SIZE_LIMIT)
    load = {".npy": _from_npy, ".mat": _from_mat}.get(path.suffix.lower(), _from_blob)
    return as_mean(load(path), f"mean file {path}")


def as_mean(mean: np.ndarray, origin: str) -> np.ndarray:
    """From a value for each channel, or an image with its channels first or last."""
    if mean.dtype.kind not in "fiu" or not mean.size or not np.isfinite(mean).all():
        raise InputError(f"{origin} must hold finite numbers")
    if mean.size in (1, 3):
        return mean.astype(np.float32).reshape(1, 1, -1)
    if mean.ndim == 4 and len(mean) == 1:
        mean = mean[0]
    if mean.ndim == 2:
        mean = mean[None]
    if mean.ndim == 3 and len(mean) in (1, 3):
        mean = mean.transpose(1, 2, 0)
    if mean.ndim != 3 or mean.shape[2] not in (1, 3):
        raise InputError(f"{origin} has shape {mean.shape}, which is not an image's")
    return np.ascontiguousarray(mean, np.float32)


def write_mean(path: Path, mean: np.ndarray) -> None:
    wire.write(path, wire.blob(mean.transpose(2, 0, 1)[None], legacy=True))


def _from_blob(path: Path) -> np.ndarray:
    with wire.reading(path, "mean") as reader:
        return reader.blob(reader.whole)


def _from_npy(path: Path) -> np.ndarray:
    try:
        return np.array(np.lib.format.open_memmap(path, "r"))
    except Exception as error:  # the header's parser raises many kinds
        raise InputError(f"mean file {path} is not a NumPy array: {error}") from None


def _from_mat(path: Path) -> np.ndarray:
    from scipy.io import loadmat

    try:
        arrays = {key: value for key, value in loadmat(path).items() if not key.startswith("__")}
    except Exception as error:  # SciPy has no one error for a damaged file
        raise InputError(f"mean file {path} is not a MATLAB file up to v7: {error}") from None
    # Caffe's own two files tell by the variable's name which way round the image is.
    if "image_mean" in arrays:
        return np.asarray(arrays["image_mean"])
    if "mean_data" in arrays:
        return np.asarray(arrays["mean_data"]).swapaxes(0, 1)
    if len(arrays) == 1 and (only := np.asarray(*arrays.values())).size in (1, 3):
        return only
    images = [array for array in map(np.asarray, arrays.values()) if _is_image_shaped(array)]
    advice = "Name the mean's array image_mean (H x W x BGR) or mean_data (W x H x BGR)"
    if len(images) != 1:
        raise InputError(
            f"mean file {path} holds {', '.join(arrays) or 'nothing'}, of which {len(images)} "
            f"are shaped like an image. {advice}"
        )
    image = images[0].astype(np.float32)
    # A mean of photographs is the same from left to right, but not from the sky to the ground.
    symmetric = [np.abs(image - np.flip(image, axis)).mean() < 1 for axis in (0, 1)]
    if symmetric[0] == symmetric[1]:
        raise InputError(
            f"mean file {path}: {'both axes' if symmetric[0] else 'neither axis'} of its image can "
            f"be mirrored without change, so its orientation is unknown. {advice}"
        )
    return image.swapaxes(0, 1) if symmetric[0] else image


def _is_image_shaped(array: np.ndarray) -> bool:
    has_sides = array.ndim in (2, 3) and min(array.shape[:2]) > 3
    return has_sides and array.shape[2:] in ((), (1,), (3,)) and array.dtype.kind in "fiu"
