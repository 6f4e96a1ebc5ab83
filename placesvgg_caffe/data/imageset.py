"""Labelled image files."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from ..runtime.errors import InputError, some
from .classes import (
    class_finder,
    classes_of_folders,
    folder_of,
    in_order,
    numbers_of,
    shown_by_paths,
)
from .images import read_image


class Unlabelled(InputError):
    """A folder or list has images, but says nothing about their classes."""


@dataclass(frozen=True)
class ImageSet:
    origin: Path  # the list or the folder
    root: Path
    names: list[str]  # relative to root
    labels: np.ndarray
    classes: list[str] | None = None
    # True where the numbers come from nothing but the order of the names that happen to be here.
    self_numbered: bool = False
    # True where a list gave the numbers, and only its paths suggest the names.
    names_inferred: bool = False
    # On both sides of a split that we made: the images that it holds out.
    held_out: "ImageSet | None" = None

    @classmethod
    def of_paths(cls, paths: list[str]) -> "ImageSet":
        """Files in no class, each under the name that it was given by."""
        return cls(Path(), Path(), paths, np.zeros(len(paths), int))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_held_out_by_us(self) -> bool:
        return self.held_out is not None and self.held_out.names[:1] == self.names[:1]

    def path(self, index: int) -> Path:
        return self.root / self.names[index]

    def paths(self) -> list[str]:
        return [os.path.normpath(os.path.join(self.root, name)) for name in self.names]

    def name(self, index: int) -> str:
        return self.names[index]

    def load(self, index: int, channels: int | None = 3) -> tuple[np.ndarray, int]:
        return read_image(self.path(index), channels), int(self.labels[index])

    def load_many(
        self, indices: Sequence[int], channels: int | None = 3
    ) -> Iterator[tuple[np.ndarray, int]]:
        return (self.load(index, channels) for index in indices)

    def take(self, indices: Sequence[int] | np.ndarray) -> "ImageSet":
        indices = np.asarray(indices, np.int64)
        names = [self.names[index] for index in indices.tolist()]
        return replace(self, names=names, labels=self.labels[indices])

    def without(self, indices: Sequence[int] | np.ndarray) -> "ImageSet":
        return self.take(np.delete(np.arange(len(self)), np.asarray(indices, np.int64)))

    def under(self, classes: list[str]) -> "ImageSet":
        """The same images, numbered as `classes` has it."""
        if self.classes is None or self.names_inferred:
            numbers = numbers_by_paths(self.names, self.labels, self.classes, classes, self.origin)
            labels = self.labels if numbers is None else numbers[self.labels]
            if (top := int(labels.max())) >= len(classes):
                raise InputError(f"{self.origin} has label {top}, but only {len(classes)} names")
        else:
            used, positions = np.unique(self.labels, return_inverse=True)
            names = [self.classes[label] for label in used]
            labels = np.array(numbers_of(names, classes, self.origin))[positions]
        return replace(
            self, labels=labels, classes=classes, self_numbered=False, names_inferred=False
        )

    def numbered_as(self, train: "ImageSet") -> "ImageSet":
        """A held-out set, with the numbers that its classes have in the training set."""
        if train.classes is None:
            if self.classes is None or self.names_inferred:
                return replace(self, classes=None, names_inferred=False)
            if all(name.isdecimal() for name in self.classes):
                numbers = np.array([int(name) for name in self.classes])
                return replace(self, labels=numbers[self.labels], classes=None, self_numbered=False)
            raise _names_against_numbers(named=self, numbered=train)
        if train.self_numbered and self.classes is None and all(map(str.isdecimal, train.classes)):
            names = [str(label) for label in self.labels.tolist()]
            return by_class_name(self.origin, self.root, self.names, names).numbered_as(train)
        if train.self_numbered and self.named_by_folders().classes is None:
            raise _names_against_numbers(named=train, numbered=self)
        return replace(
            self.under(train.classes),
            self_numbered=train.self_numbered,
            names_inferred=train.names_inferred,
        )

    def named_by_folders(self) -> "ImageSet":
        """A list of numbers, with the names that its paths show if each label has its folder."""
        if self.classes is not None:
            return self
        names, labels = _sample(self.names, self.labels)
        shown = shown_by_paths(names, labels, classes_of_folders(set(map(folder_of, names))).get)
        if len(shown) < 2 or not all(shown.values()) or max(shown) > 2 * len(shown):
            return self
        classes = [shown.get(label) or f"class {label}" for label in range(max(shown) + 1)]
        return replace(self, classes=classes, names_inferred=True)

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


def _names_against_numbers(named: ImageSet, numbered: ImageSet) -> InputError:
    return InputError(
        f"{named.origin} names its classes but {numbered.origin} only numbers them, so nothing "
        "says which is which. Use names in both, or numbers in both"
    )


def by_class_name(
    origin: Path, root: Path, names: list[str], owners: list[str], empty: Sequence[str] = ()
) -> ImageSet:
    """A set in which image i belongs to the class named `owners[i]`."""
    classes = in_order([*owners, *empty])
    number = {name: index for index, name in enumerate(classes)}
    labels = np.array([number[owner] for owner in owners], np.int64)
    return ImageSet(origin, root, names, labels, classes, self_numbered=True)


def _sample(names: Sequence[str], labels: np.ndarray) -> tuple[list[str], list[int]]:
    """Enough of a long list to tell what its folders are, with every label in it."""
    spread = np.arange(0, len(names), len(names) // 100_000 + 1)
    positions = np.union1d(spread, np.unique(labels, return_index=True)[1])
    return [names[index] for index in positions.tolist()], labels[positions].tolist()


def numbers_by_paths(
    names: Sequence[str],
    labels: np.ndarray,
    inferred: Sequence[str] | None,
    classes: Sequence[str],
    origin: Path,
) -> np.ndarray | None:
    """For images that have only numbers: what each number is in `classes`, going by their folders
    or by the names `inferred` from their training list's. None means that the numbers stand."""
    find = class_finder(classes)
    shown = shown_by_paths(*_sample(names, labels), find)
    if inferred and not any(shown.values()):
        used = np.unique(labels).tolist()
        shown = shown_by_paths([f"{inferred[label]}/" for label in used], used, find)
    number_of = {name: number for number, name in enumerate(classes)}
    moved = {
        label: name
        for label, name in shown.items()
        if name and list(classes[label : label + 1]) != [name]
    }
    if not moved or min(shown) < 0:
        return None
    if unnamed := sorted(label for label, name in shown.items() if name is None):
        label, name = min(moved.items())
        raise InputError(
            f"{origin} gives the folder of class {number_of[name]}, {name}, the label {label}, so "
            f"it is numbered otherwise. But the paths of label {some(unnamed)} show no known "
            f"class. Number it in the order of {some(classes, 5)}"
        )
    numbers = np.arange(max(shown) + 1)
    numbers[list(moved)] = [number_of[name] for name in moved.values()]
    return numbers
