"""Reading files within limits, and telling whether they have changed."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from .errors import InputError
from .inputs import refuse_output

MIB = 1 << 20


def require_file(path: Path, kind: str, limit: int) -> int:
    """The size of a file that exists and is no larger than `limit` bytes."""
    if not path.is_file():
        cause = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{kind} {path} {cause}")
    status = path.stat()
    refuse_output(path, status)
    size = status.st_size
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


def text_as_written(path: Path) -> str:
    """For comparing a file with what we would write there, whatever it holds by now."""
    return path.read_text("utf-8", "surrogateescape")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path, "file", 256 * MIB))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object")
    return value


def user_cache() -> Path:
    """The folder of what we can make again, but would rather not."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "placesvgg")


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr, sort_keys=True).encode()).hexdigest()[:20]


def version(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does, so that what was worked out from it can be kept."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def digest(path: Path) -> str | None:
    """A fingerprint of a file's bytes, or None if there is no such file."""
    return _digest(path.resolve(), version(path)) if path.is_file() else None


@lru_cache(256)
def _digest(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def short_name(path: Path, every: list[Path]) -> str:
    """As much of the end of a path as tells it from the others."""
    others = [other.parts for other in every if other != path]
    count = 1
    while any(parts[-count:] == path.parts[-count:] for parts in others):
        count += 1
    return os.path.join(*path.parts[-count:]).lstrip("/")
