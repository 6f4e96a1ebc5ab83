"""Caffe's databases, which map keys to Datum messages. An LMDB is a folder with a data.mdb."""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import lmdb
from google.protobuf.message import DecodeError

from ..runtime.errors import InputError
from ..runtime.files import MIB
from . import schema
from .leveldb import LevelDatabase, is_leveldb
from .schema import Message

DATA_FILE = "data.mdb"
_KEY_LIMIT = 511
_LANDMARK = 16  # one key in this many is remembered, to reach any record by its number
_REMAP_AFTER = 32 * MIB  # pages that were read count as our memory until they are unmapped


def is_lmdb(path: Path) -> bool:
    return (path / DATA_FILE).is_file()


def is_database(path: Path) -> bool:
    return is_lmdb(path) or is_leveldb(path)


def record_key(position: int, name: str) -> bytes:
    return os.fsencode(f"{position:08d}_{name}")[:_KEY_LIMIT]


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino


def _extent(file: Path) -> tuple[int, int] | None:
    status = file.stat() if file.exists() else None
    return status and (status.st_size, status.st_mtime_ns)


class Database:
    """Records by their position in key order. Safe to share between threads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = (path / DATA_FILE).resolve()
        self.files = [self._file]
        self._identity = _identity(self._file)
        self._extent = _extent(self._file)
        self._lock = threading.Lock()
        self._open()
        self._count: int = self._env.stat()["entries"]
        needed = (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]
        size = self._file.stat().st_size
        if size < needed or not self._count:
            self._env.close()
            if not self._count:
                raise InputError(f"database {path} is empty")
            raise InputError(
                f"database {path} is cut off: {DATA_FILE} has {size:,} of its {needed:,} bytes. "
                "Copy it again"
            )
        self._record_size = size // self._count
        self._landmarks, self._next = [b""], 0
        with self._cursor("its last record") as cursor:
            cursor.last()
            last = bytes(cursor.key())
        # Caffe's tools and ours start each key with its number, which leads straight to a record.
        self._last_number = int(last[:8]) if re.fullmatch(rb"\d{8}(_.*)?", last, re.S) else None

    def _open(self, readahead: bool = True) -> None:
        if _identity(self._file) != self._identity:
            raise InputError(f"database {self.path} was replaced while it was being read")
        try:
            # By its file alone: the library tells databases apart by their lock files too, and
            # mistakes a new one for a deleted one that had the same inode.
            self._env: Any = lmdb.open(
                str(self._file),
                subdir=False,
                readonly=True,
                lock=False,
                map_size=1,
                readahead=readahead,
            )
        except lmdb.Error as error:
            raise InputError(f"database {self.path} is damaged or not an LMDB: {error}") from None
        self._bytes_mapped, self._readahead = 0, readahead

    def closes_if_changed(self) -> bool:
        """A file that was written in place no longer fits what was mapped and counted."""
        with self._lock:
            if _extent(self._file) == self._extent:
                return False
            self._env.close()
            return True

    def __len__(self) -> int:
        return self._count

    @contextmanager
    def _cursor(self, place: str, readahead: bool = True) -> Iterator[Any]:
        if self._bytes_mapped > _REMAP_AFTER or readahead != self._readahead:
            self._env.close()
            self._open(readahead)
        try:
            with self._env.begin(buffers=True) as transaction:
                yield transaction.cursor()
        except (lmdb.Error, DecodeError, StopIteration) as error:
            raise InputError(f"database {self.path} is damaged at {place}: {error}") from None

    def _landmark(self, position: int) -> bytes:
        """The key of the last remembered record at or before a position. Reads keys alone."""
        while len(self._landmarks) <= position // _LANDMARK:
            # Reading ahead would fetch the images that lie between the pages of keys.
            with self._cursor(
                f"record {len(self._landmarks) * _LANDMARK}", readahead=False
            ) as cursor:
                cursor.set_range(self._landmarks[-1])
                keys = cursor.iternext(values=False)
                self._landmarks.append(bytes(next(islice(keys, _LANDMARK, None))))
                self._bytes_mapped += _LANDMARK * self._record_size
        return self._landmarks[position // _LANDMARK]

    def read(self, position: int, roughly: bool = False) -> tuple[str, Message]:
        """A record's key and its Datum. `roughly` accepts a record nearby, if that is quicker."""
        with self._lock:
            return self._run_from(position, 1, roughly)[0]

    def read_many(self, positions: Sequence[int]) -> list[tuple[str, Message]]:
        """Threads that took turns for each record would spend their time on handing over."""
        records = []
        with self._lock:
            for _, run in groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
                neighbours = [position for _, position in run]
                records += self._run_from(neighbours[0], len(neighbours))
        return records

    def _run_from(
        self, position: int, count: int, roughly: bool = False
    ) -> list[tuple[str, Message]]:
        last = self._last_number
        if last is not None and (roughly or last == self._count - 1):
            start, steps = b"%08d" % (position * last // max(1, self._count - 1)), 0
        else:
            start, steps = self._landmark(position), position % _LANDMARK
        # The system maps far more than a record around one that is read out of order.
        self._bytes_mapped += count * self._record_size
        self._bytes_mapped += 0 if position == self._next else 2 * MIB
        self._next = position + count
        with self._cursor(f"record {position}") as cursor:
            if not cursor.set_range(start):
                raise lmdb.Error("it is missing")
            keys = islice(cursor.iternext(values=False), steps, steps + count)
            records = [
                (os.fsdecode(bytes(key)), schema.Datum.FromString(cursor.value())) for key in keys
            ]
            if len(records) < count:
                raise lmdb.Error("it is missing")
            return records


# The lmdb library refuses to open a file twice in one process.
_open_databases: WeakValueDictionary[tuple[int, int], Database | LevelDatabase]
_open_databases = WeakValueDictionary()


def open_database(path: Path) -> Database | LevelDatabase:
    path = path.parent if path.name == DATA_FILE else path
    if not is_database(path):
        cause = f"has no {DATA_FILE}" if path.exists() else "does not exist"
        raise InputError(f"database {path} {cause}. 'placesvgg pack' makes one")
    kind, file = (
        (Database, path / DATA_FILE) if is_lmdb(path) else (LevelDatabase, path / "CURRENT")
    )
    if not file.stat().st_size:
        raise InputError(f"database {path} is empty")
    database = _open_databases.get(_identity(file))
    if database is None or database.closes_if_changed():
        database = _open_databases[_identity(file)] = kind(path)
    return database


@contextmanager
def _flushing(file: Path) -> Iterator[None]:
    """Keeps the disk busy while a file grows, so that little is left for its last sync."""
    finished = threading.Event()

    def flush() -> None:
        with suppress(OSError), file.open("rb") as opened:  # the last sync reports any error
            while not finished.wait(0.1):
                os.fsync(opened.fileno())

    thread = threading.Thread(target=flush)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def write_records(file: Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Write records, which must come in key order, to a new LMDB file."""
    pending = iter(records)
    # Version 0 is the format that Caffe's LMDB reads.
    options: dict[str, Any] = {
        "subdir": False,
        "lock": False,
        "sync": False,
        "meminit": False,
        "lib_version": 0,
    }
    try:
        with lmdb.open(str(file), mode=0o666, **options) as env, _flushing(file):
            for first in pending:
                # The map grows with the data, so no guess at the final size is needed.
                env.set_mapsize(file.stat().st_size + 2 * len(first[1]) + 1024 * MIB)
                with env.begin(write=True) as transaction:
                    record: tuple[bytes, bytes] | None = first
                    size = 0
                    while record:
                        if not transaction.put(*record, append=True):
                            raise ValueError("records are not in key order")
                        size += len(record[1]) + 512
                        record = next(pending, None) if size < 16 * MIB else None
            env.sync(True)
    except lmdb.Error as error:
        raise InputError(f"cannot write the database in {file.parent.parent}: {error}") from None
