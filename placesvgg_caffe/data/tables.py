"""An HDF5Data layer. As with images, batch number n is a function of n and the seed alone."""

import threading
import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..formats import hdf5
from ..formats.schema import Message
from ..net.shapes import Shape, show
from ..runtime.errors import InputError, Unsupported, some
from ..runtime.files import MIB, fingerprint, read_text

_SAMPLE = 16  # rows of each file, by which it is told from others


class Tables:
    """The files in a list, each with an array for each name and as many rows in each."""

    classes = None

    def __init__(self, listed: Path, base: Path, names: Sequence[str]) -> None:
        self.origin, self.names = listed, list(names)
        text = "" if hdf5.is_hdf5(listed) else read_text(listed, "list of HDF5 files", 16 * MIB)
        self.files = [file for line in text.splitlines() for file in _files(line, base, listed)]
        if not self.files:
            raise InputError(f"{listed} must be a text file that names an HDF5 file on each line")
        shapes = [self._shapes_in(file) for file in self.files]
        self.row_shapes = [shape[1:] for shape in shapes[0]]
        for file, own in zip(self.files, shapes):
            if len({shape[:1] for shape in own}) > 1 or not own[0]:
                listing = ", ".join(map(show, own))
                raise InputError(f"{file} has arrays of {listing}, but all need as many rows")
            if list(map(_row, own)) != list(map(_row, shapes[0])):
                raise Unsupported(f"rows of other shapes in {file} than in {self.files[0]}")
        self.counts = [own[0][0] for own in shapes]
        if not len(self):
            raise InputError(f"the files in {listed} have no rows")

    def _shapes_in(self, path: Path) -> list[Shape]:
        with hdf5.reading(path, "data set") as file:
            if absent := [name for name in self.names if not hasattr(file.get(name), "shape")]:
                raise InputError(
                    f"{path} has no array {some(absent)}, which the layer's tops ask for. "
                    f"It has {some(list(file)) or 'none'}"
                )
            return [tuple(file[name].shape) for name in self.names]

    def __len__(self) -> int:
        return sum(self.counts)

    def read(self, number: int, names: Sequence[str]) -> list[np.ndarray]:
        """Whole arrays of one file."""
        with hdf5.reading(self.files[number], "data set") as file:
            return [hdf5.read_blob(file[name]) for name in names]

    def identity(self) -> str:
        samples = []
        for path, count in zip(self.files, self.counts):
            with hdf5.reading(path, "data set") as file:
                rows = np.s_[:: count // _SAMPLE + 1]
                samples += [
                    zlib.crc32(np.asarray(file[name][rows]).tobytes()) for name in self.names
                ]
        return fingerprint(self.counts, samples)


def _row(shape: Shape) -> list[int]:
    return [length for length in shape[1:] if length != 1]


def _files(line: str, base: Path, listed: Path) -> list[Path]:
    """A line is one name, unless there is no such file: Caffe splits it at every space."""
    whole = _find(line.strip(), base, listed)
    return [whole] if whole.is_file() else [_find(name, base, listed) for name in line.split()]


def _find(name: str, base: Path, listed: Path) -> Path:
    """As in Caffe, or else beside the list."""
    beside = listed.parent / name
    return beside if beside.is_file() and not (base / name).exists() else base / name


class TableFeed:
    """Caffe holds one file at a time, and so shuffles the files, and the rows within each."""

    def __init__(self, spec: Message, base: Path) -> None:
        settings = spec.hdf5_data_param
        if spec.HasField("transform_param"):
            raise InputError("it takes no transform_param: its files must hold finished values")
        if not settings.source:
            raise InputError("source is missing")
        self.source = Tables(base / settings.source, base, spec.top)
        self.batch_size: int = settings.batch_size
        self._shuffles: bool = settings.shuffle
        self._lock = threading.Lock()
        self._order = lru_cache(2)(self._draw_order)
        self._arrays = lru_cache(2)(lambda number: self.source.read(number, self.source.names))

    def _draw_order(self, seed: int, epoch: int) -> np.ndarray:
        """The file and the row of each place."""
        counts, rng = self.source.counts, np.random.default_rng([seed, 1, epoch])
        arrange = rng.permutation if self._shuffles else np.arange
        parts = [
            (np.full(counts[file], file), arrange(counts[file])) for file in arrange(len(counts))
        ]
        return np.concatenate(parts, 1).T

    def batch(self, number: int, seed: int) -> list[np.ndarray]:
        """An array for each top."""
        arrays = [np.empty((self.batch_size, *row), np.float32) for row in self.source.row_shapes]
        with self._lock:
            for slot in range(self.batch_size):
                epoch, place = divmod(number * self.batch_size + slot, len(self.source))
                file, row = self._order(seed, epoch if self._shuffles else 0)[place].tolist()
                for array, whole in zip(arrays, self._arrays(file)):
                    array[slot] = whole[row].reshape(array.shape[1:])
        return arrays
