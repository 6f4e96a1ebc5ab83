"""Folders of class folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..runtime.errors import InputError, some
from .classes import class_name
from .images import is_image
from .imageset import ImageSet, by_class_name

_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found"}


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _is_wanted(path.name) and path.is_dir())


def images_below(folder: Path) -> Iterator[str]:
    """The images at any depth, as sorted paths relative to `folder`."""

    def walk(place: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
        real = os.path.realpath(place)
        if real in above:  # a link back to a parent
            return
        for entry in sorted(os.scandir(place), key=lambda entry: entry.name):
            if not _is_wanted(entry.name):
                continue
            if entry.is_dir():
                yield from walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
            elif (entry.is_file() or entry.is_symlink()) and is_image(entry.path):
                yield prefix + entry.name

    return walk(str(folder), "", ())


def read_folders(folder: Path) -> ImageSet:
    names = list(images_below(folder))
    if not names:
        raise InputError(f"{folder} holds no images")
    if loose := [name for name in names if "/" not in name]:
        raise InputError(
            f"{folder} has images that are in no class folder: {some(loose, 4)}. "
            "Put each in a folder named after its class, or give a list file"
        )
    if all(name[1] == "/" and name[0].islower() and name.count("/") > 1 for name in names):
        # Places and SUN: a/abbey/x.jpg and b/bakery/shop/y.jpg.
        owners = [class_name(name.rpartition("/")[0]) for name in names]
        return by_class_name(folder, folder, names, owners)
    owners = [class_name(name.partition("/")[0]) for name in names]
    # An empty folder keeps its number, so that the classes after it do not shift.
    every = [class_name(path.name) for path in subfolders(folder)]
    return by_class_name(folder, folder, names, owners, every)
