"""Protobuf's wire format, for files of blobs.

A model is hundreds of megabytes of floats. Walking its few hundred fields here lets each array
move between the disk and NumPy in one copy; the protobuf library would make three.
"""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from ..runtime.errors import InputError
from ..runtime.files import require_file
from ..runtime.outputs import writing
from . import schema

FILE_LIMIT = 2**31 - 1  # Caffe's own
_FIELD_LIMIT = 200_000  # in one message; keeps a large file of something else from taking minutes
_BLOB_DATA = 5
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}  # NVCaffe stores a blob's bytes, with their type
_FIXED_SIZES = {1: 8, 5: 4}  # the bytes of a double and of a float, by wire type

Piece = bytes | np.ndarray


class Malformed(Exception):
    pass


class Reader:
    def __init__(self, file: BinaryIO, memory: mmap.mmap) -> None:
        self._file, self._memory = file, memory
        self.whole = slice(0, len(memory))

    def _varint(self, at: int, stop: int) -> tuple[int, int]:
        value = 0
        for count, byte in enumerate(self._memory[at : min(at + 10, stop)]):
            value |= (byte & 127) << 7 * count
            if byte < 128:
                return value, at + count + 1
        raise Malformed("it is cut off or damaged")

    def fields(self, span: slice) -> Iterator[tuple[int, int | slice]]:
        """Each field's number, with its integer or the span of its bytes."""
        at = span.start
        for _ in range(_FIELD_LIMIT):
            if at == span.stop:
                return
            tag, at = self._varint(at, span.stop)
            number, kind = divmod(tag, 8)
            if not number or kind not in (0, 1, 2, 5):
                break
            if kind in _FIXED_SIZES:
                value = _FIXED_SIZES[kind]
            else:
                value, at = self._varint(at, span.stop)
            if kind and at + value > span.stop:
                raise Malformed("it is cut off or damaged")
            yield number, slice(at, at + value) if kind else value
            at += value if kind else 0
        raise Malformed("it holds something else")

    def spans(self, span: slice, number: int) -> list[slice]:
        return [v for found, v in self.fields(span) if found == number and isinstance(v, slice)]

    def without(self, span: slice, *numbers: int) -> bytes:
        """A message's bytes, less some of its fields that have a length."""
        pieces, start = [], span.start
        for number, value in self.fields(span):
            if number in numbers and isinstance(value, slice):
                opening = len(header(number, value.stop - value.start))
                pieces.append(self._memory[start : value.start - opening])
                start = value.stop
        return b"".join([*pieces, self._memory[start : span.stop]])

    def text(self, span: slice, number: int) -> str:
        found = self.spans(span, number)
        return self._memory[found[-1]].decode("utf-8", "surrogateescape") if found else ""

    def blob(self, span: slice) -> np.ndarray:
        runs = self.spans(span, _BLOB_DATA)
        if len(runs) == 1 and runs[0].stop - runs[0].start > 4:
            blob = schema.Blob.FromString(self.without(span, _BLOB_DATA))
            self._file.seek(runs[0].start)
            values = np.fromfile(self._file, "<f4", (runs[0].stop - runs[0].start) // 4)
        else:  # another type, or floats that are not packed
            blob = schema.Blob.FromString(self._memory[span])
            values = _values_of(blob)
        legacy = (blob.num, blob.channels, blob.height, blob.width)
        shape = legacy if any(legacy) else tuple(blob.shape.dim)
        if prod(shape) != values.size or min(shape, default=0) < 0 or len(shape) > 32:
            raise Malformed("a blob's size does not match its shape")
        return values.reshape(shape)


def _values_of(blob: schema.Message) -> np.ndarray:
    if not blob.raw_data:
        return np.array(blob.double_data or blob.data, np.float32)
    try:
        return np.frombuffer(blob.raw_data, _RAW_TYPES[blob.raw_data_type]).astype(np.float32)
    except (KeyError, ValueError):
        raise Malformed("a blob's bytes are no floats") from None


@contextmanager
def reading(path: Path, kind: str) -> Iterator[Reader]:
    """A reader whose failures say that `path` is not a Caffe `kind`."""
    try:
        if not require_file(path, kind, FILE_LIMIT):
            raise Malformed("it is empty")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as memory:
            if memory[:200].lower().lstrip().startswith((b"<!doctype", b"<html", b"<?xml")):
                raise Malformed("it is a web page, so the download probably failed")
            if memory[:23] == b"version https://git-lfs":
                raise Malformed("it is a Git LFS pointer; run 'git lfs pull'")
            yield Reader(file, memory)
    except (Malformed, DecodeError) as error:
        cause = error if isinstance(error, Malformed) else "it is damaged"
        raise InputError(f"{path} is not a Caffe {kind}: {cause}") from None


def _varint(value: int) -> bytes:
    low, rest = value & 127, value >> 7
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])


def header(number: int, length: int) -> bytes:
    return _varint(number << 3 | 2) + _varint(length)


def integer(number: int, value: int) -> list[Piece]:
    return [_varint(number << 3) + _varint(value)]


def text(number: int, value: str) -> list[Piece]:
    return nested(number, [os.fsencode(value)])


def _size(pieces: Sequence[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else 4 * piece.size for piece in pieces)


def nested(number: int, pieces: Sequence[Piece]) -> list[Piece]:
    return [header(number, _size(pieces)), *pieces]


def blob(values: np.ndarray, legacy: bool = False) -> list[Piece]:
    if legacy:
        dims = schema.Blob(**dict(zip(("num", "channels", "height", "width"), values.shape)))
    else:
        dims = schema.Blob(shape={"dim": values.shape})
    return [dims.SerializeToString(), *nested(_BLOB_DATA, [values])]


def write(path: Path, pieces: Sequence[Piece], durable: bool = False) -> None:
    if _size(pieces) > FILE_LIMIT:
        raise InputError(f"{path} would be larger than the 2 GiB that Caffe can read")
    with writing(path, durable) as file:
        put(file, pieces)


def put(file: BinaryIO, pieces: Sequence[Piece]) -> None:
    for piece in pieces:
        file.write(piece if isinstance(piece, bytes) else np.ascontiguousarray(piece, "<f4").data)
