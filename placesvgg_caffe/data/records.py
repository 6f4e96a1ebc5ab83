"""The images in an LMDB, and what `pack` wrote beside them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.database import DATA_FILE, open_database
from ..runtime.files import read_json
from .classes import read_classes
from .images import from_datum

MEAN_FILE = "mean.binaryproto"
LABELS_FILE = "labels.txt"
SUMMARY_FILE = "pack.json"
SKIPPED_FILE = "skipped.txt"
KNOWN_FILES = (DATA_FILE, "lock.mdb", MEAN_FILE, LABELS_FILE, SUMMARY_FILE, SKIPPED_FILE)


class Records:
    self_numbered = False

    def __init__(self, path: Path) -> None:
        self.database = open_database(path)
        self.origin = path.parent if path.name == DATA_FILE else path
        names = self.origin / LABELS_FILE
        self.classes = read_classes(names) if names.exists() else None

    def __len__(self) -> int:
        return len(self.database)

    def name(self, index: int) -> str:
        return self.database.read(index)[0]

    def load(self, index: int, channels: int | None = 3) -> tuple[np.ndarray, int]:
        key, datum = self.database.read(index)
        return from_datum(datum, f"{key} of {self.origin}", channels), datum.label

    def summary(self) -> dict[str, Any]:
        """What `pack` recorded, if it still describes the database."""
        path = self.origin / SUMMARY_FILE
        summary = read_json(path) if path.exists() else {}
        return summary if summary.get("images") == len(self) else {}


def iter_lmdb(path: str | Path) -> Iterator[tuple[str, np.ndarray, int]]:
    """Each record's key, its H x W x C image in BGR order, and its label, in Caffe's order."""
    database = open_database(Path(path))
    for index in range(len(database)):
        key, datum = database.read(index)
        yield key, from_datum(datum, f"{key} of {path}"), datum.label
