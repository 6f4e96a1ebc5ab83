"""Decoding and resizing. Every image in this package is H x W x C, in BGR order."""

import os
from pathlib import Path

import cv2
import numpy as np

from ..formats import schema
from ..formats.schema import Message
from ..runtime.errors import InputError
from ..runtime.files import MIB, require_file

FILE_LIMIT = 512 * MIB
_HEAT_MAP = b"placesvgg heat map"

Size = tuple[int, int]  # height, width

# Some of these OpenCV cannot read. They are listed so that they are reported, not passed over.
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif"),
)
# Caffe leaves an encoded record's channels as they are, unless told to force them.
_FLAGS = {3: cv2.IMREAD_COLOR, 1: cv2.IMREAD_GRAYSCALE, None: cv2.IMREAD_ANYCOLOR}


def is_image(path: str) -> bool:
    if path.lower().endswith(EXTENSIONS):
        return True
    # OpenCV crashes on a name that is not valid Unicode, but takes its bytes.
    return cv2.haveImageReader(path.encode("utf-8", "surrogateescape"))  # type: ignore[arg-type]


def as_heat_map(jpeg: bytes) -> bytes:
    """A JPEG with a comment that tells it from a photograph. It goes after the JFIF header."""
    end = 4 + int.from_bytes(jpeg[4:6])
    comment = b"\xff\xfe" + (2 + len(_HEAT_MAP)).to_bytes(2) + _HEAT_MAP
    return jpeg[:end] + comment + jpeg[end:]


def is_heat_map(path: str | Path) -> bool:
    if "_heatmap" not in os.path.basename(path) or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return _HEAT_MAP in file.read(64)


def read_bytes(path: Path) -> bytes:
    require_file(path, "image", FILE_LIMIT)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"image {path} cannot be read: {error.strerror}") from None


def decode(data: bytes, name: object, channels: int | None = 3) -> np.ndarray:
    if not data:
        raise InputError(f"image {name} is empty")
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), _FLAGS[channels])
    except cv2.error as error:
        cause = "has too many pixels" if "CV_IO_MAX_IMAGE" in str(error) else "is unreadable"
        raise InputError(f"image {name} {cause}") from None
    if image is None:
        raise InputError(f"image {name} is unreadable: truncated, or in an unsupported format")
    return np.atleast_3d(image)


def read_image(path: Path, channels: int | None = 3) -> np.ndarray:
    return decode(read_bytes(path), path, channels)


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    """Bilinear with no antialiasing, as in Caffe's tools."""
    if image.shape[:2] == size:
        return image
    return np.atleast_3d(cv2.resize(image, size[::-1]))


def encode(image: np.ndarray, kind: str) -> bytes:
    return cv2.imencode(f".{kind}", image)[1].tobytes()


def is_plain_jpeg(data: bytes, decoded: np.ndarray) -> bool:
    """Whether Caffe, which by default ignores EXIF and keeps grey as grey, would see `decoded`."""
    if not data.startswith(b"\xff\xd8"):
        return False
    native = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    return native is not None and np.array_equal(np.atleast_3d(native), decoded)


def to_datum(image: np.ndarray, label: int) -> Message:
    height, width, channels = image.shape
    planes = b"".join(plane.data for plane in cv2.split(image))
    return schema.Datum(channels=channels, height=height, width=width, data=planes, label=label)


def from_datum(datum: Message, name: object, channels: int | None = None) -> np.ndarray:
    """A record's image. `channels` applies to encoded records only, as in Caffe."""
    if datum.encoded:
        return decode(datum.data, name, channels)
    values = np.frombuffer(datum.data, np.uint8)
    if not values.size:
        values = np.array(datum.float_data, np.float32)
    shape = (datum.channels, datum.height, datum.width)
    if min(shape) < 1 or values.size != shape[0] * shape[1] * shape[2]:
        raise InputError(f"record {name} is damaged or is not a Caffe image")
    planes = values.reshape(shape)
    return cv2.merge(list(planes)) if len(planes) == 3 else planes.transpose(1, 2, 0)
