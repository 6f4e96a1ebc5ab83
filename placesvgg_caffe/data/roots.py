"""Finding the folder in which a list's paths start."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..runtime.errors import InputError, some
from .folders import subfolders
from .parts import part_named

_DEPTH = 2  # as in images/train/


def holds(root: Path, names: Sequence[str]) -> bool:
    """Whether any of these images lies under `root`, or is given by its whole path."""
    places = (root, "/")
    return any(os.path.isfile(os.path.join(place, name)) for name in names for place in places)


def find_root(path: Path, names: Sequence[str]) -> Path:
    """The list's own folder or the working one, else the one nearby that has its images."""
    for name in names:
        for folder in (path.parent, path.parent / "Images", Path()):
            if holds(folder, [name]):
                return folder
    part = part_named(path.stem)
    found = _search(path.parent, names)
    if not found and part:  # a data set may keep its lists in a folder of their own
        found = _search(path.absolute().parent.parent, names)
    if len(found) > 1 and part:  # train/0001.jpg and val/0001.jpg
        found = [folder for folder in found if part.role[:3] in _roles(folder)] or found
    if len(found) > 1:
        raise InputError(f"the images of {path} could be those in {some(found, 4)}. Give --root")
    return found[0] if found else path.parent


def _roles(folder: Path) -> set[str]:
    """Three letters of each, so that val.txt goes with validation/."""
    return {part.role[:3] for name in folder.parts[-_DEPTH:] if (part := part_named(name))}


def _search(start: Path, names: Sequence[str]) -> list[Path]:
    folders, level = [start], [start]
    for _ in range(_DEPTH):
        level = [
            child for folder in level if os.access(folder, os.R_OK) for child in subfolders(folder)
        ]
        folders += level
    found = {}
    for folder in folders:
        if 2 * sum(holds(folder, [name]) for name in names) > len(names):
            found[folder.resolve()] = folder
    return list(found.values())
