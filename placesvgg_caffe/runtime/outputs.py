"""The guard that every write, move and deletion goes through.

A command claims each output before it starts work. The claim locks the name, and decides about
what is there now: an earlier result of the same kind is replaced, and anything else is refused or,
under --overwrite, set aside. An output gets its name only when it is whole.
"""

import json
import logging
import os
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from .errors import InputError
from .inputs import is_input, refuse_input, to_be_replaced
from .locks import locked

_DESCRIPTORS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Kind:
    """A kind of output, and how to tell an earlier one from anybody else's file."""

    title: str
    recognises: Callable[[Path], bool]
    is_folder: bool = False
    needs_overwrite: bool = False  # even to replace one of its own kind
    follows_links: bool = True  # a name that the user gave may lead elsewhere on purpose


@dataclass(frozen=True)
class _Claim:
    target: Path
    sets_aside: bool


_claims: dict[Path, _Claim] = {}


def existing_parent(path: Path) -> Path:
    return next(parent for parent in path.absolute().parents if parent.exists())


def _is_stream(path: Path) -> bool:
    """Such as /dev/null or a pipe, which must be written to and never replaced."""
    # Redirected with >>, /dev/stdout leads to a file of the user's.
    is_appended = path.parent in _DESCRIPTORS and path.is_symlink() and not _is_vacant(path)
    return path.is_char_device() or path.is_fifo() or is_appended


def require_writable(path: Path) -> None:
    """Fail now, not after hours of work, if nothing could be made at `path`."""
    import tempfile

    parent = existing_parent(path)
    try:
        tempfile.TemporaryFile(dir=parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {parent}: {error.strerror}") from None


def is_replaceable(path: Path, kind: Kind) -> bool:
    """Whether `path` holds nothing, or nothing but an earlier result of this kind."""
    return _is_vacant(path) or _is_of_kind(path, kind)


def _is_vacant(path: Path) -> bool:
    if path.is_dir():
        return not any(path.iterdir())
    return not path.exists() or not path.stat().st_size


def _is_of_kind(path: Path, kind: Kind) -> bool:
    try:
        return kind.recognises(path)
    except Exception:  # a file of any other kind may upset a parser in any way
        return False


def _decide(path: Path, kind: Kind, overwrite: bool | None) -> _Claim:
    real = Path(os.path.realpath(path))
    refuse_input(path, through_links=True)
    if real.exists() and real.is_dir() != kind.is_folder:
        raise InputError(f"cannot write {path}: it is {'a folder' if real.is_dir() else 'a file'}")
    target = real if kind.follows_links else path
    if _is_vacant(real):
        return _Claim(target, sets_aside=False)
    is_ours = _is_of_kind(real, kind)
    if is_ours and (overwrite or not kind.needs_overwrite):
        return _Claim(target, sets_aside=False)
    if overwrite:
        return _Claim(path, sets_aside=True)
    if is_ours:
        raise InputError(f"{path} already exists. Add --overwrite to replace it")
    remedy = "remove it" if overwrite is None else "add --overwrite to set it aside"
    raise InputError(f"{path} exists and is not {kind.title}. Choose another name, or {remedy}")


@contextmanager
def claimed(path: Path, kind: Kind, overwrite: bool | None = None) -> Iterator[None]:
    """Reserve `path` for an output. `overwrite` is None where the command has no such flag."""
    if _is_stream(path):
        yield
        return
    claim = _decide(path, kind, overwrite)
    if any(other.target == claim.target for other in _claims.values()):
        raise InputError(f"{path} is given for two outputs. Choose another name for one")
    require_writable(claim.target)
    with locked(claim.target, f"another process is writing {path}"), to_be_replaced(claim.target):
        _claims[path] = claim
        try:
            yield
        finally:
            del _claims[path]


def _free_partial(path: Path) -> Path:
    """Where `path` is built. The name is fixed, so that a killed run's leftover does not stay."""
    partial = path.with_name(f".{path.name}.partial")
    remove(partial)
    return partial


@contextmanager
def _building(path: Path) -> Iterator[Path]:
    """A free name, whose file or folder replaces `path` when the block succeeds."""
    claim = _claims.get(path, _Claim(path, sets_aside=False))
    target = claim.target
    refuse_input(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = _free_partial(target)
    try:
        yield partial
        if claim.sets_aside:
            aside = free_name(target.parent / f"{target.stem}_earlier", target.suffix)
            move(target, aside)
            log.warning(f"Moved what was at {path} to {aside}")
        elif partial.is_dir() and not partial.is_symlink():
            remove(target)
        partial.replace(target)
    finally:
        remove(partial)


@contextmanager
def writing(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """A file that takes its name when the block succeeds. `durable` also survives a power cut."""
    if _is_stream(path):
        with path.open("ab") as file:
            yield file
        return
    with _building(path) as partial, partial.open("xb+") as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    """An empty folder that takes its name when the block succeeds."""
    with _building(path) as partial:
        partial.mkdir()
        yield partial


def scratch_folder(owner: object) -> Path:
    """A temporary folder that lasts as long as its owner."""
    import tempfile

    folder = tempfile.mkdtemp(prefix="placesvgg-")
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def appending(path: Path) -> BinaryIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("ab")


def amending(path: Path) -> BinaryIO:
    """For adding to a file that this command has just had written."""
    return path.open("rb+")


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode("utf-8", "surrogateescape"))


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def link(path: Path, target: Path) -> None:
    """Make `path` a link. It may be one already, but never another file, which would be lost."""
    if path.is_symlink() and path.readlink() == target:
        return
    is_file = path.exists() and not path.is_symlink()
    if is_file and not (path.is_file() and path.samefile(path.parent / target)):
        raise InputError(f"{path} is in the way of a link to {target}")
    with _building(path) as partial:
        partial.symlink_to(target)


def duplicate(source: Path, path: Path) -> None:
    """Make `path` a second name of a file or, where the disk has none, a copy of it."""
    with _building(path) as partial:
        try:
            os.link(source.resolve(), partial)
        except OSError:
            shutil.copy2(source, partial)


def remove(path: Path) -> None:
    """Delete something of ours that can be made again. Of a link, only the link."""
    refuse_input(path)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _prepare_move(target: Path) -> None:
    if os.path.lexists(target):
        raise InputError(f"{target} is in the way")
    target.parent.mkdir(parents=True, exist_ok=True)


def move(path: Path, target: Path) -> None:
    refuse_input(path)
    _prepare_move(target)
    shutil.move(path, target)  # a linked folder may lie on another disk


def copy(path: Path, target: Path) -> None:
    _prepare_move(target)
    with _building(target) as partial:
        shutil.copy2(path, partial)


def set_aside(path: Path, target: Path) -> None:
    """Move a file away from a name that may be written. An input leaves a copy under that name, so
    that the same command still finds it."""
    if not is_input(path):
        move(path, target)
        return
    _prepare_move(target)
    spare = _free_partial(path)
    shutil.copy2(path, spare)
    shutil.move(path, target)
    spare.replace(path)


def free_name(stem: Path, suffix: str = "") -> Path:
    """The first of stem_1, stem_2 and so on that nothing has."""
    names = (stem.with_name(f"{stem.name}_{number}{suffix}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
