"""The images in a database, and what `pack` wrote beside them."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.database import DATA_FILE, open_database
from ..runtime.files import MIB, read_json, version
from .classes import in_order
from .images import from_datum
from .label_files import read_classes

MEAN_FILE = "mean.binaryproto"
LABELS_FILE = "labels.txt"
SUMMARY_FILE = "pack.json"
SKIPPED_FILE = "skipped.txt"
KNOWN_FILES = (DATA_FILE, "lock.mdb", MEAN_FILE, LABELS_FILE, SUMMARY_FILE, SKIPPED_FILE)

_WHOLE_BYTES, _WHOLE_RECORDS = 256 * MIB, 10_000
_SAMPLE = 256  # records that tell a larger database from others


class Records:
    def __init__(self, path: Path) -> None:
        self.database = open_database(path)
        self.origin = path.parent if path.name == DATA_FILE else path
        names = self.origin / LABELS_FILE
        self.classes = read_classes(names) if names.exists() else None
        self.names_inferred = bool(self.classes and self.summary().get("names_inferred"))
        self.self_numbered = self.classes is not None and self.classes == in_order(self.classes)

    def __len__(self) -> int:
        return len(self.database)

    def name(self, index: int) -> str:
        return self.database.read(index)[0]

    def load(self, index: int, channels: int | None = 3) -> tuple[np.ndarray, int]:
        return next(self.load_many([index], channels))

    def load_many(
        self, indices: Sequence[int], channels: int | None = 3
    ) -> Iterator[tuple[np.ndarray, int]]:
        for key, datum in self.database.read_many(indices):
            yield from_datum(datum, f"{key} of {self.origin}", channels), datum.label

    def summary(self) -> dict[str, Any]:
        """What `pack` recorded, if it still describes the database."""
        path = self.origin / SUMMARY_FILE
        summary = read_json(path) if path.exists() else {}
        return summary if summary.get("images") == len(self.database) else {}

    def file_name(self, index: int) -> str:
        return self.entry(index)[0]

    def entry(self, index: int) -> tuple[str, int]:
        """The path that a record was packed from, which follows its key's number, and its label."""
        key, datum = self.database.read(index)
        return key.partition("_")[2], datum.label

    def held_out_marks(self) -> list[str]:
        """The marks of its images, if it is the held-out part of a split that we made."""
        marks = self.summary().get("held_out", [])
        return marks if len(marks) == len(self) else []

    def is_of_another_split(self, held_out: Collection[str]) -> bool:
        """Whether this was held out from the same folder as `held_out`, after that had changed."""
        ours = set(self.held_out_marks())
        return bool(ours & set(held_out)) and not ours <= set(held_out)

    @property
    def is_small(self) -> bool:
        """Whether reading all of it takes no time worth saving."""
        size = sum(file.stat().st_size for file in self.database.files)
        return len(self) <= _WHOLE_RECORDS and size <= _WHOLE_BYTES

    def identity(self) -> str:
        """The same for the same images, labels and order, wherever they lie."""
        folder, versions = self.origin.resolve(), tuple(map(version, self.database.files))
        if self.is_small:
            return _content(folder, versions, len(self))
        # Our own checksum covers what the sample misses.
        return f"{_content(folder, versions, _SAMPLE)}-{self.summary().get('checksum', '')}"


class Spread(Records):
    """At most so many of a database's images, from all over it."""

    def __init__(self, path: Path, most: int) -> None:
        super().__init__(path)
        count = len(self.database)
        self._positions = np.arange(min(count, most)) * count // min(count, most)

    def __len__(self) -> int:
        return len(self._positions)

    def load_many(
        self, indices: Sequence[int], channels: int | None = 3
    ) -> Iterator[tuple[np.ndarray, int]]:
        return super().load_many(self._positions[list(indices)].tolist(), channels)


@lru_cache(16)
def _content(folder: Path, versions: object, count: int) -> str:
    database = open_database(folder)
    total = hashlib.sha256(b"%d" % len(database))
    for position in np.linspace(0, len(database) - 1, count).round().astype(int).tolist():
        total.update(database.read(position, roughly=count < len(database))[1].SerializeToString())
    return total.hexdigest()[:20]


def iter_lmdb(path: str | Path) -> Iterator[tuple[str, np.ndarray, int]]:
    """Each record's key, its H x W x C image in BGR order, and its label, in Caffe's order."""
    database = open_database(Path(path))
    for index in range(len(database)):
        key, datum = database.read(index)
        yield key, from_datum(datum, f"{key} of {path}"), datum.label
