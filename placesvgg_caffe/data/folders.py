"""Walking folders of photographs, and reading class folders."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from ..runtime import runs
from ..runtime.errors import InputError, some
from .classes import class_name, folder_of
from .images import is_heat_map, is_image
from .imageset import ImageSet, Unlabelled, by_class_name
from .parts import TRAIN, names_no_class, part_named

_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found"}
_OF_A_RUN = {*runs.ENTRIES, runs.DRAWN_SCENES, runs.DRAWN_TRANSFER}


def _entries(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    """What a folder holds, without clutter and without a run's own files."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                continue
            if entry.name not in _OF_A_RUN or not os.path.exists(os.path.join(folder, runs.INDEX)):
                yield entry


def _is_empty(folder: Path) -> bool:
    return next(_entries(folder), None) is None


def subfolders(folder: Path) -> list[Path]:
    return sorted(folder / entry.name for entry in _entries(folder) if entry.is_dir())


def _is_photograph(entry: os.DirEntry[str]) -> bool:
    is_file = not entry.is_dir() and (entry.is_file() or entry.is_symlink())
    return is_file and is_image(entry.path) and not is_heat_map(entry.path)


def images_below(folder: Path, in_order: bool = True) -> Iterator[str]:
    """The images at any depth, as paths relative to `folder`."""

    def walk(place: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
        real = os.path.realpath(place)
        if real in above:  # a link back to a parent
            return
        entries = _entries(place)
        for entry in sorted(entries, key=lambda entry: entry.name) if in_order else entries:
            if entry.is_dir():
                yield from walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
            elif _is_photograph(entry):
                yield prefix + entry.name

    return walk(str(folder), "", ())


def _has_images(folder: Path) -> bool:
    return any(images_below(folder, in_order=False))


def has_loose_images(folder: Path) -> bool:
    return any(map(_is_photograph, _entries(folder)))


def image_folders(folder: Path) -> list[Path]:
    """The subfolders that hold an image at any depth."""
    return [path for path in subfolders(folder) if _has_images(path)]


def other_folders(folder: Path) -> list[Path]:
    """The subfolders that hold only other things, such as annotations, databases or runs."""
    return [path for path in subfolders(folder) if not (_is_empty(path) or _has_images(path))]


def wrapped_in(folder: Path, known: Collection[str] = ()) -> Path | None:
    """The one folder that `folder` only wraps, as an archive does. A `known` class is not one."""
    inside = image_folders(folder)
    if len(inside) != 1 or has_loose_images(folder):
        return None
    only = inside[0]
    if class_name(only.name) in known:
        return None
    children = image_folders(only)
    is_letter = len(only.name) == 1 and all(path.name[0] == only.name for path in children)
    if children and not is_letter and not has_loose_images(only):
        return only
    # A single folder of photographs may be a class, unless its name or its neighbours deny that.
    doubled = only.name.lower() == folder.resolve().name.lower()
    return only if doubled or names_no_class(only.name) else None


def unwrapped(folder: Path, known: Collection[str] = ()) -> Path:
    while inner := wrapped_in(folder, known):
        folder = inner
    return folder


def has_class_folders(folder: Path, known: Collection[str] = ()) -> bool:
    return bool(image_folders(unwrapped(folder, known)))


def read_folders(folder: Path, known: Collection[str] = ()) -> ImageSet:
    """Class folders, below any wrappers."""
    origin, folder = folder, unwrapped(folder, known)
    names = list(images_below(folder))
    if not names:
        raise InputError(f"{folder} holds no images")
    if loose := [name for name in names if "/" not in name]:
        raise (Unlabelled if len(loose) == len(names) else InputError)(
            f"{folder} has images that are in no class folder: {some(loose, 4)}. "
            "Put each in a folder named after its class, or give a list file"
        )
    if all(map(_is_under_letter, names)):
        owners = [class_name(folder_of(name)) for name in names]
        return by_class_name(origin, folder, names, owners)
    _require_classes(folder, names)
    owners = [class_name(name.partition("/")[0]) for name in names]
    # An empty folder keeps its number, so that the classes after it do not shift.
    empty = [class_name(path.name) for path in subfolders(folder) if _is_empty(path)]
    return by_class_name(origin, folder, names, owners, empty)


def _is_under_letter(name: str) -> bool:
    """Places and SUN: a/abbey/x.jpg and b/bakery/shop/y.jpg."""
    letter, _, rest = name.partition("/")
    return len(letter) == 1 and letter.islower() and "/" in rest and rest[0].lower() == letter


def _require_classes(folder: Path, names: list[str]) -> None:
    """Stop where the subfolders may well be something other than classes."""
    children: dict[str, set[str]] = {}
    for path in set(map(folder_of, names)):
        top, child, *_ = [*path.split("/"), ""]
        children.setdefault(top, set()).add(child)
    tops = sorted(children)
    if len(tops) == 1 and (others := other_folders(folder)):
        raise Unlabelled(
            f"{folder} has its images in {tops[0]}/ and other files in {others[0].name}/, so it "
            "has no class folders. Put each image in a folder named after its class, or give a "
            "list file"
        )
    if odd := _not_classes(children):
        raise InputError(
            f"{folder} has {odd[0]}/ among {some(tops)}, so these do not look like classes. Give "
            f"the folder that holds the class folders, or move {odd[0]}/ away, or rename it if it "
            "is a class"
        )
    # Such as fold1/beach and fold2/beach. Classes may have subfolders too, but then have few.
    shared = sorted(name for name in set.intersection(*children.values()) if not name.isdecimal())
    are_counted = len({re.sub(r"\d", "", top) for top in tops}) == 1
    could_be_classes = len(shared) >= (2 if are_counted else len(tops)) and "" not in shared
    if len(tops) > 1 and could_be_classes:
        raise InputError(
            f"in {folder}, each of {some(tops)} holds {some(shared)}, so either could be the "
            "classes. Give one of those folders, name them train and val if they are a split, or "
            "give a list file"
        )


def _not_classes(children: dict[str, set[str]]) -> list[str]:
    """By their names, or because they hold the other classes again, or a split that those lack."""
    could_be_classes = ("train", "training", "unknown")
    misnamed = {
        top for top in children if names_no_class(top) and top.lower() not in could_be_classes
    }
    doubling = {
        top for top, inside in children.items() if len(children.keys() & (inside - {top})) > 1
    }
    with_split = {top for top, inside in children.items() if _are_a_split(inside)}
    return sorted(misnamed | doubling | (with_split if len(with_split) < len(children) else set()))


def _are_a_split(names: set[str]) -> bool:
    roles = {part.role for part in map(part_named, names) if part}
    return TRAIN in roles and len(roles) > 1
