"""Features that are kept between runs, each known by its model and its photograph's bytes."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from ...formats.schema import as_plain
from ...model.provenance import blob_digest
from ...runtime.files import fingerprint, user_cache
from ..scoring import Scoring, Sweep

_REVISION = 1  # of how an image becomes features

log = logging.getLogger(__name__)


def content_key(path: str) -> bytes | None:
    """None if it cannot be read, which scoring it then reports."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None


def _model_key(scoring: Scoring, blob: str, how: Sweep) -> str:
    model, options = scoring.model, scoring.engine.options
    graph, taken = model.graph.up_to(blob), model.preparation
    arrays = {layer.name: model.weights[layer.name] for layer in graph.learned}
    return fingerprint(
        _REVISION,
        [as_plain(spec) for spec in graph.specs],
        blob_digest(arrays | {"": [taken.mean]}),
        (blob, taken.mean.shape, taken.scale, taken.size, taken.resize, how.views),
        (options.engine, options.precision or "fp32"),
    )


class FeatureCache:
    """One that cannot be read or written only costs time."""

    def __init__(self, scoring: Scoring, blob: str, how: Sweep) -> None:
        self._path = user_cache() / "features" / f"{_model_key(scoring, blob, how)}.sqlite"
        self._database: sqlite3.Connection | None = None
        with self._tolerating():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=60)
            self._database.execute(
                "create table if not exists rows (key blob primary key, row blob)"
            )

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            log.warning(f"Features are not kept, because of {self._path}: {error}")
            self.close()

    def get(self, key: bytes | None) -> np.ndarray | None:
        with self._tolerating():
            if self._database and key:
                found = self._database.execute(
                    "select row from rows where key = ?", [key]
                ).fetchone()
                return found and np.frombuffer(found[0], "<f4")
        return None

    def put(self, rows: Iterable[tuple[bytes | None, np.ndarray]]) -> None:
        stored = [(key, row.astype("<f4").tobytes()) for key, row in rows if key]
        with self._tolerating():
            if self._database:
                with self._database:
                    self._database.executemany("replace into rows values (?, ?)", stored)

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
