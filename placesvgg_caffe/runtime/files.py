"""Reading within limits, and writing so that a name only ever holds a whole file."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from .errors import InputError

MIB = 1 << 20


def require_file(path: Path, kind: str, limit: int) -> int:
    """The size of a file that exists and is no larger than `limit` bytes."""
    if not path.is_file():
        cause = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{kind} {path} {cause}")
    size = path.stat().st_size
    if size > limit:
        raise InputError(
            f"{kind} {path} is {size / MIB:,.0f} MiB, over the limit of {limit / MIB:,.0f} MiB"
        )
    return size


def read_text(path: Path, kind: str, limit: int) -> str:
    require_file(path, kind, limit)
    # Bytes that are not UTF-8 survive, as they do in file names.
    text = path.read_text("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise InputError(f"{kind} {path} is binary or UTF-16; it must be UTF-8 text")
    return text


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path, "file", 256 * MIB))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object")
    return value


def existing_parent(path: Path) -> Path:
    return next(parent for parent in path.absolute().parents if parent.exists())


def _is_stream(path: Path) -> bool:
    """Such as /dev/null or a pipe, which must be written to and never replaced."""
    return path.is_char_device() or path.is_fifo()


def require_writable(path: Path) -> None:
    """Fail now, not after hours of work, if a file could not be written at `path`."""
    import tempfile

    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if _is_stream(path):
        return
    parent = existing_parent(path.resolve())
    try:
        tempfile.TemporaryFile(dir=parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {parent}: {error.strerror}") from None


def partial_name(path: Path) -> Path:
    """Where `path` is built. The name is fixed, so a killed run's leftover is replaced."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def writing(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """A file that takes its name when the block succeeds. `durable` also survives a power cut."""
    if _is_stream(path):
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_name(path)
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, busy: str) -> Iterator[None]:
    """Make a folder and keep other processes out of it. They get the message `busy`."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(busy) from None
        yield
    finally:
        os.close(lock)


def numbered_folder(stem: str) -> Path:
    """A new folder: the first of stem_1, stem_2 and so on that is free."""
    folder = next(f for n in count(1) if not (f := Path(f"{stem}_{n}")).exists())
    folder.mkdir(parents=True)
    return folder


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode("utf-8", "surrogateescape"))


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")
