"""Caffe's LevelDBs, for reading."""

import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from google.protobuf.message import DecodeError

from ..runtime import outputs
from ..runtime.errors import InputError, Unsupported
from ..runtime.files import MIB, version
from . import schema
from .schema import Message

_TABLES = (".ldb", ".sst", ".log")

log = logging.getLogger(__name__)


def is_leveldb(path: Path) -> bool:
    return (path / "CURRENT").is_file() and any(path.glob("MANIFEST-*"))


def files_of(path: Path) -> list[Path]:
    return sorted(file for file in path.iterdir() if file.suffix in _TABLES)


def _versions(path: Path) -> list[object]:
    return [(file, version(file)) for file in files_of(path)]


class LevelDatabase:
    """Records by their position in key order. Safe to share between threads."""

    def __init__(self, path: Path) -> None:
        try:
            import plyvel
        except ImportError:
            raise Unsupported(
                f"{path}, a LevelDB, which needs: pip install 'placesvgg-caffe[leveldb]'"
            ) from None
        self.path, self.files = path, files_of(path)
        self._folder = path.absolute()
        self._versions = _versions(self._folder)
        self._failures = (plyvel.Error, DecodeError)
        try:
            self._database = plyvel.DB(self._stand_in(), paranoid_checks=True)
            self._keys = self._list_keys()
        except plyvel.Error as error:
            cause = error.args[0].decode(errors="replace") if error.args else ""
            raise InputError(f"database {path} is damaged: {cause}") from None
        if not self._keys:
            raise InputError(f"database {path} is empty")

    def _stand_in(self) -> bytes:
        """LevelDB locks and rewrites any folder that it opens, so it gets one of links."""
        folder = outputs.scratch_folder(self)
        for file in self.files:
            outputs.link(folder / file.name, file.absolute())
        for file in (self.path / "CURRENT", *self.path.glob("MANIFEST-*")):
            shutil.copyfile(file, folder / file.name)
        return os.fsencode(folder)

    def _list_keys(self) -> list[bytes]:
        """It keeps no count, so this reads it whole."""
        if sum(file.stat().st_size for file in self.files) > 1024 * MIB:
            log.info(f"Counting the records of {self.path}, which reads all of it")
        return list(self._database.iterator(include_value=False, verify_checksums=True))

    def __len__(self) -> int:
        return len(self._keys)

    def read(self, position: int, roughly: bool = False) -> tuple[str, Message]:
        """A record's key and its Datum."""
        key = self._keys[position]
        try:
            return os.fsdecode(key), schema.Datum.FromString(self._database.get(key))
        except self._failures as error:
            raise InputError(
                f"database {self.path} is damaged at record {position}: {error}"
            ) from None

    def read_many(self, positions: Sequence[int]) -> list[tuple[str, Message]]:
        return list(map(self.read, positions))

    def closes_if_changed(self) -> bool:
        # A new database may have the inode of one that was deleted.
        return not is_leveldb(self._folder) or _versions(self._folder) != self._versions
