"""Data sets as they are distributed, and the class numbering that comes with each."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..runtime.errors import InputError
from .classes import class_name, read_classes
from .folders import read_folders, subfolders
from .imageset import ImageSet
from .lists import read_list

_TRAIN_FOLDERS = ("train", "training")
_HELD_OUT_FOLDERS = ("val", "valid", "validation", "test", "testing")
_HELD_OUT_SHARE = 0.2
_PLACES205_IMAGES = "data/vision/torralba/deeplearning/images256"


@dataclass(frozen=True)
class _Layout:
    name: str
    train_list: str  # a regular expression
    test_list: str  # filled in from the match
    train_roots: tuple[str, ...]
    test_roots: tuple[str, ...]
    index: str | None = None


_LAYOUTS = (
    _Layout(
        "Places205",
        r"train_places205\.csv",
        "val_places205.csv",
        (_PLACES205_IMAGES, "images256"),
        (_PLACES205_IMAGES, "images256"),
        "categoryIndex_places205.csv",
    ),
    _Layout(
        "Places365",
        r"places365_train_standard\.txt",
        "places365_val.txt",
        ("data_256", "data_256_standard", "data_large", "data_large_standard"),
        ("val_256", "val_large"),
        "categories_places365.txt",
    ),
    _Layout("MIT67", r"TrainImages\.txt", "TestImages.txt", ("Images",), ("Images",)),
    _Layout(
        "SUN397",
        r"Training_(\d+)\.txt",
        r"Testing_\1.txt",
        ("SUN397",),
        ("SUN397",),
        "ClassName.txt",
    ),
)


@dataclass(frozen=True)
class Split:
    layout: str
    train: ImageSet
    test: ImageSet


def _near(folder: Path) -> list[Path]:
    """Archives unpack into a folder of their own, so lists may be one level down."""
    return [folder, *(path for path in subfolders(folder) if os.access(path, os.R_OK))]


def _first(folders: Iterable[Path], names: Iterable[str]) -> Path | None:
    names = list(names)
    return next((f / name for f in folders for name in names if (f / name).exists()), None)


def _find_lists(folder: Path) -> list[tuple[_Layout, Path, Path]]:
    """The training and test lists of the first layout that has any."""
    for place in _near(folder):
        names = sorted(name for name in os.listdir(place) if name.endswith((".txt", ".csv")))
        for layout in _LAYOUTS:
            matches = filter(None, (re.fullmatch(layout.train_list, name) for name in names))
            if found := [
                (layout, place / m[0], place / m.expand(layout.test_list)) for m in matches
            ]:
                return found
    return []


def _numbered(images: ImageSet, index: Path | None) -> ImageSet:
    """`images` under a data set's index. Without one, Places205's paths still name its classes."""
    if index:
        return images.under(read_classes(index))
    if images.classes is None:
        used, first = np.unique(images.labels, return_index=True)
        names = [class_name(images.names[i].rpartition("/")[0]) for i in first]
        if used[-1] == len(used) - 1 == len(set(names)) - 1:
            return images.under(names)
    return images


def _from_lists(folder: Path, layout: _Layout, train_list: Path, test_list: Path) -> Split:
    def read(path: Path, roots: tuple[str, ...]) -> ImageSet:
        return read_list(path, _first(_near(folder), roots) or folder)

    index = _first(_near(folder), [layout.index]) if layout.index else None
    train = _numbered(read(train_list, layout.train_roots), index)
    test = read(test_list, layout.test_roots)
    return Split(layout.name, train, test.under(train.classes) if train.classes else test)


def _named(folder: Path, names: tuple[str, ...]) -> Path | None:
    found = {path.name.lower(): path for path in subfolders(folder)}
    return next((found[name] for name in names if name in found), None)


def find_splits(folder: Path, prefer_test: bool = False) -> list[Split]:
    """Each training and held-out pair in a data set's folder. Plain class folders have none."""
    if not folder.is_dir():
        raise InputError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}")
    if lists := _find_lists(folder):
        return [_from_lists(folder, *found) for found in lists]
    train = _named(folder, _TRAIN_FOLDERS)
    held_out = _named(folder, _HELD_OUT_FOLDERS[:: -1 if prefer_test else 1])
    if train and held_out:
        return [Split("folders", read_images(train), read_images(held_out))]
    return []


def training_split(folder: Path, seed: int) -> Split:
    """A folder's own split, or a seeded fifth of each class held out."""
    if splits := find_splits(folder):
        return splits[0]
    only_train = [path for path in subfolders(folder) if path.name.lower() in _TRAIN_FOLDERS]
    images = read_images(only_train[0] if subfolders(folder) == only_train != [] else folder)
    rng = np.random.default_rng(seed)
    held_out = np.zeros(len(images), bool)
    for label in np.unique(images.labels):
        members = rng.permutation(np.flatnonzero(images.labels == label))
        held_out[members[: max(len(members) > 1, round(len(members) * _HELD_OUT_SHARE))]] = True
    if not held_out.any():
        raise InputError(f"{folder} has one image per class, which leaves none to validate on")
    parts = (images.take(np.flatnonzero(part)) for part in (~held_out, held_out))
    return Split(f"class folders, a fifth held out with seed {seed}", *parts)


def read_images(path: Path, root: Path | None = None, split: str | None = None) -> ImageSet:
    """A list file, class folders, or the `split` of a data set, numbered as its training set is."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if split:
        found = training_split(path, seed=0)
        return found.train if split == "train" else found.test
    if not path.is_dir():
        return _read_list_of_set(path, root)
    if root:
        raise InputError(f"--root goes with a list file, but {path} is a folder")
    if _find_lists(path) or (_named(path, _TRAIN_FOLDERS) and _named(path, _HELD_OUT_FOLDERS)):
        raise InputError(f"{path} holds a whole data set. Add --split train or --split val")
    return _read_folders_of_set(path)


def _read_list_of_set(path: Path, root: Path | None) -> ImageSet:
    around = [path.parent, path.absolute().parent.parent]
    for layout in _LAYOUTS:
        is_train = re.fullmatch(layout.train_list, path.name)
        if is_train or re.fullmatch(layout.test_list.replace(r"\1", r"\d+"), path.name):
            roots = layout.train_roots if is_train else layout.test_roots
            images = read_list(path, root or _first(around, roots))
            if layout.index:
                return _numbered(images, _first(around, [layout.index]))
            train_list = path.with_name("TrainImages.txt")
            return (
                images.under(read_list(train_list).classes or []) if train_list.exists() else images
            )
    return read_list(path, root)


def _read_folders_of_set(path: Path) -> ImageSet:
    images, place = read_folders(path), path.resolve()
    is_split = place.name.lower() in (*_TRAIN_FOLDERS, *_HELD_OUT_FOLDERS)
    if images.names[0][1] == "/" and images.names[0].count("/") > 1:
        indices = [layout.index for layout in _LAYOUTS if layout.index]
        if index := _first([place, *place.parents[:5]], indices):
            return images.under(read_classes(index))
    train = _named(place.parent, _TRAIN_FOLDERS) if is_split else None
    if train is None:
        return images
    if train.resolve() == place:
        return replace(images, self_numbered=False)
    return images.under(_read_folders_of_set(train).classes or [])
