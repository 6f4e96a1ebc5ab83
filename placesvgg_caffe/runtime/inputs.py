"""What the running command reads, known by inode so that no spelling of a path hides it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError

Inode = tuple[int, int]

_inputs: list[set[Inode]] = []
_outputs: list[set[Inode]] = []


def _inodes(paths: Iterable[Path]) -> set[Inode]:
    """Of those that exist. A link counts as itself."""
    found = set()
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            found.add((status.st_dev, status.st_ino))
    return found


def _ways_to(paths: Iterable[Path]) -> set[Path]:
    """Every folder and link that must stay where it is for these paths to lead to their files."""
    found: set[Path] = set()
    waiting = [path.absolute() for path in paths if os.path.exists(path)]
    while waiting:
        path = waiting.pop()
        if path not in found:
            found.add(path)
            waiting.append(path.parent)
            if path.is_symlink():
                waiting.append(path.parent.resolve() / path.readlink())
    return found


@contextmanager
def _listed(register: list[set[Inode]], inodes: set[Inode]) -> Iterator[None]:
    register.append(inodes)
    try:
        yield
    finally:
        register.remove(inodes)


@contextmanager
def protected(paths: Iterable[Path]) -> Iterator[None]:
    """Within this block, nothing replaces, moves or removes these inputs."""
    with _listed(_inputs, _inodes(_ways_to(paths))):
        yield


@contextmanager
def to_be_replaced(path: Path) -> Iterator[None]:
    """Within this block, reading `path` or a file in it is an error. That covers the inputs that
    only other inputs name, such as the mean in a deploy.json."""
    inside = list(path.iterdir()) if path.is_dir() else []
    with _listed(_outputs, _inodes([path, *inside])):
        yield


def is_input(path: Path) -> bool:
    return any(_inodes([path]) & inodes for inodes in _inputs)


def refuse_input(path: Path, through_links: bool = False) -> None:
    if is_input(path) or (through_links and is_input(Path(os.path.realpath(path)))):
        what = "is or holds an input" if path.is_dir() else "is an input"
        raise InputError(f"{path} {what} of this command, so it must stay. Choose another output")


def refuse_output(path: Path, status: os.stat_result) -> None:
    if any((status.st_dev, status.st_ino) in inodes for inodes in _outputs):
        raise InputError(
            f"{path} is an input of this command, so it must stay. Choose another output"
        )
