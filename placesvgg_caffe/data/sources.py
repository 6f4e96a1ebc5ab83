"""The one way in for labelled images: whatever a command is given as its data."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..formats.database import DATA_FILE, is_database
from ..runtime.errors import InputError, some
from . import benchmarks
from .folders import images_below
from .imageset import ImageSet, Unlabelled
from .layouts import DataSet, find_data_set, read_part, training_part_beside
from .lists import read_list
from .records import Records
from .splits import Split, divide, hold_out, without_copies

Source = ImageSet | Records
# Given a folder's images, the positions of those that a model's training held out.
HeldOut = Callable[[ImageSet], Sequence[int]]

log = logging.getLogger(__name__)


def open_data_set(
    path: Path, root: Path | None = None, for_testing: bool = False, keeps_copies: bool = False
) -> DataSet:
    """A folder in any layout, or a list. Says what it found."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir() and root:
        raise InputError(f"--root goes with a list file, but {path} is a folder")
    if published := benchmarks.read_list_of(path, root):
        data = DataSet("a list", published)
    elif train := training_part_beside(path, root):
        data = _held_out_part(path, root, train, keeps_copies)
    elif path.is_dir():
        data = find_data_set(path, for_testing)
    else:
        data = DataSet("a list", read_part(path, root=root))
    log.info(f"{path}: {data.layout}")
    if data.left_out:
        log.info(f"Left out: {some(data.left_out)}")
    return data


def _held_out_part(path: Path, root: Path | None, train: ImageSet, keeps_copies: bool) -> DataSet:
    """val/ or val.txt means by itself what it means as a part of its data set."""
    images = read_part(path, train.classes or ()) if path.is_dir() else read_list(path, root)
    split = Split(train.locate()[0], images.numbered_as(train).locate()[0])
    if not keeps_copies:
        split = without_copies(split, published=bool(benchmarks.published_as(train)))
    kind = "class folders" if path.is_dir() else "a list"
    return DataSet(f"{kind}, held out from {train.origin.name}", split.test)


def split_of(data: DataSet, held_out: HeldOut | None = None) -> Split:
    """A data set's own first split, else the one that a model was trained on, else a new one."""
    if data.splits:
        train, test = data.images.locate()[0], data.splits[0].test.locate()[0]
        return without_copies(Split(train, test), published=bool(data.published_as))
    images = data.images.locate()[0]
    if held_out and (positions := held_out(images)):
        log.info("Held out: the images that the weights' training held out")
        return divide(images, positions)
    log.info("Held out: a fifth of each class")
    return hold_out(images)


def announce(images: ImageSet, title: str = "images") -> None:
    labels, counts = np.unique(images.labels, return_counts=True)
    names = [images.classes[label] if images.classes else f"label {label}" for label in labels]
    listed = some([f"{name} ({count:,})" for name, count in zip(names, counts)], 12)
    kind = "class" if len(labels) == 1 else "classes"
    log.info(f"{len(images):,} {title} in {len(labels):,} {kind}: {listed}")


def read_images(
    path: Path,
    root: Path | None = None,
    split: str | None = None,
    held_out: HeldOut | None = None,
    keeps_copies: bool = False,
) -> ImageSet:
    """A list file, class folders, or the `split` of a data set, numbered as its training set is."""
    data = open_data_set(path, root, keeps_copies=keeps_copies)
    if split == "train" and data.splits:
        images = data.images
    elif split:
        parts = split_of(data, held_out)
        images = parts.train if split == "train" else parts.test
    elif data.splits:
        raise InputError(f"{path} holds a whole data set. Add --split train or --split val")
    else:
        images = data.images
    announce(images)
    return images


def open_source(
    path: Path,
    root: Path | None = None,
    split: str | None = None,
    held_out: HeldOut | None = None,
    labelled: bool = True,
) -> Source:
    """Unless `labelled`, no figure will come of it. Then a folder of photographs in no class will
    do, which get the label -1, and a folder that is named by itself keeps all its images."""
    if is_database(path) or path.name == DATA_FILE:
        if root or split:
            raise InputError(f"{path} is a database, which takes neither --root nor --split")
        return Records(path)
    try:
        return read_images(path, root, split, held_out, keeps_copies=not labelled).present()
    except Unlabelled:
        if labelled or split or not path.is_dir():
            raise
    names = list(images_below(path))
    return ImageSet(path, path, names, np.full(len(names), -1))
