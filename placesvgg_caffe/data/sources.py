"""Anything that holds labelled images: files or an LMDB."""

from pathlib import Path

import numpy as np

from ..formats.database import DATA_FILE, is_database
from ..runtime.errors import InputError
from .folders import images_below, subfolders
from .imageset import ImageSet
from .layouts import read_images
from .records import Records

Source = ImageSet | Records


def open_source(
    path: Path, root: Path | None = None, split: str | None = None, labelled: bool = True
) -> Source:
    """Unless `labelled`, a folder of photographs in no class will do; they get the label -1."""
    if (
        not labelled
        and path.is_dir()
        and not subfolders(path)
        and (names := list(images_below(path)))
    ):
        return ImageSet(path, path, names, np.full(len(names), -1))
    if not (is_database(path) or path.name == DATA_FILE):
        return read_images(path, root, split).present()
    if root or split:
        raise InputError(f"{path} is a database, which takes neither --root nor --split")
    return Records(path)
