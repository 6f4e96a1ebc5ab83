"""Labelled image files."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from ..runtime.errors import InputError, some
from .classes import in_order, numbers_of
from .images import read_image


@dataclass(frozen=True)
class ImageSet:
    origin: Path  # the list or the folder
    root: Path
    names: list[str]  # relative to root
    labels: np.ndarray
    classes: list[str] | None = None
    # True where the numbers come from nothing but the order of the names that happen to be here.
    self_numbered: bool = False

    def __len__(self) -> int:
        return len(self.names)

    def path(self, index: int) -> Path:
        return self.root / self.names[index]

    def name(self, index: int) -> str:
        return self.names[index]

    def load(self, index: int, channels: int | None = 3) -> tuple[np.ndarray, int]:
        return read_image(self.path(index), channels), int(self.labels[index])

    def take(self, indices: Sequence[int] | np.ndarray) -> "ImageSet":
        indices = np.asarray(indices, np.int64)
        names = [self.names[index] for index in indices.tolist()]
        return replace(self, names=names, labels=self.labels[indices])

    def under(self, classes: list[str]) -> "ImageSet":
        """The same images, numbered as `classes` has it."""
        if self.classes is None:
            if (top := int(self.labels.max())) >= len(classes):
                raise InputError(f"{self.origin} has label {top}, but only {len(classes)} names")
            return replace(self, classes=classes)
        used, labels = np.unique(self.labels, return_inverse=True)
        numbers = numbers_of([self.classes[label] for label in used], classes, self.origin)
        return replace(self, labels=np.array(numbers)[labels], classes=classes, self_numbered=False)

    def locate(self) -> tuple["ImageSet", list[int]]:
        """The set with each name as the disk spells it, and the positions of missing files."""

        @cache
        def listing(folder: str) -> frozenset[str]:
            # One listing per folder is far quicker than a look-up per file.
            try:
                return frozenset(os.listdir(self.root / folder))
            except OSError:
                return frozenset()

        def exists(name: str) -> bool:
            folder, slash, file = name.rpartition("/")
            return file in listing(folder or slash)

        names, missing = list(self.names), []
        for index, name in enumerate(names):
            if not exists(name):
                # macOS and Windows store accents differently, and 'name' may be an absolute path.
                others = [unicodedata.normalize(form, name) for form in ("NFC", "NFD")]
                if found := next(filter(exists, [*others, "/" + name]), None):
                    names[index] = found
                else:
                    missing.append(index)
        return replace(self, names=names), missing

    def present(self) -> "ImageSet":
        """The located set, or an error that lists what is missing."""
        located, missing = self.locate()
        if missing:
            hint = ". Is the root folder right?" if len(missing) == len(self) else ""
            raise InputError(
                f"{len(missing):,} of the {len(self):,} images in {self.origin} are missing under "
                f"{self.root}: {some([self.names[index] for index in missing], 50)}{hint}"
            )
        return located


def by_class_name(
    origin: Path, root: Path, names: list[str], owners: list[str], empty: Sequence[str] = ()
) -> ImageSet:
    """A set in which image i belongs to the class named `owners[i]`."""
    classes = in_order([*owners, *empty])
    number = {name: index for index, name in enumerate(classes)}
    labels = np.array([number[owner] for owner in owners], np.int64)
    return ImageSet(origin, root, names, labels, classes, self_numbered=True)
