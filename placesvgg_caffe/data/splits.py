"""Training and held-out images that have nothing in common."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..runtime.errors import InputError, some
from .copies import copied_files, equal_files
from .imageset import ImageSet
from .records import Records

_HELD_OUT_SHARE = 0.2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    train: ImageSet
    test: ImageSet


def report_copies(
    copies: Sequence[int], train: ImageSet | Records, test: ImageSet | Records, kept: bool = False
) -> None:
    """Say how many held-out images are copies of training images, or stop if most are."""
    if not copies:
        return
    found = (
        f"{len(copies):,} of the {len(test):,} held-out images in {test.origin} are copies of "
        f"training images in {train.origin}: {some([test.name(index) for index in copies], 5)}"
    )
    if 2 * len(copies) > len(test):
        raise InputError(
            f"{found}. With most images in both the training and the test split, no accuracy "
            "would mean anything. Hold out other photographs, or give class folders to be split"
        )
    log.warning(f"{found}. They {'stay, as the split is published' if kept else 'are left out'}")


def without_copies(split: Split, published: bool = False) -> Split:
    """Copies inside a published split stay, because they are in the figures that others report."""
    copies = copied_files(split.train, split.test)
    report_copies(copies, split.train, split.test, kept=published)
    return split if published else replace(split, test=split.test.without(copies))


def _as_ours(train: ImageSet, test: ImageSet) -> Split:
    return Split(replace(train, held_out=test), replace(test, held_out=test))


def divide(images: ImageSet, positions: Sequence[int]) -> Split:
    return _as_ours(images.without(positions), images.take(positions))


def _shuffled_classes(images: ImageSet, seed: int) -> list[tuple[list[int], int]]:
    """Each class's images in a random order, with how many of them to hold out."""
    rng = np.random.default_rng(seed)
    classes = []
    for label in np.unique(images.labels):
        members = rng.permutation(np.flatnonzero(images.labels == label)).tolist()
        share = max(1, round(len(members) * _HELD_OUT_SHARE))
        classes.append((members, share if len(members) > 1 else 0))
    return classes


def _divide_by_chance(images: ImageSet, held_out: set[int]) -> Split:
    if not held_out:
        raise InputError(
            f"{images.origin} has one distinct image per class, which leaves none to validate on"
        )
    return divide(images, sorted(held_out))


def hold_out(images: ImageSet) -> Split:
    """A fifth of each class, the same for every command. Copies stay on one side."""
    groups = equal_files(images.paths())
    copies_of = {index: set(group) for group in groups for index in group}
    held_out: set[int] = set()
    for members, share in _shuffled_classes(images, seed=0):
        drawn = set(members[:share])
        chosen = {index for index in drawn if copies_of.get(index, drawn) <= drawn}
        # Where most images have a copy, that leaves too few. Then whole sets of copies go over.
        if 2 * len(chosen) < share:
            for index in members:
                widened = chosen | copies_of.get(index, {index})
                if len(chosen) < share and widened < set(members):
                    chosen = widened
        held_out |= chosen
    if groups:
        extra = len(copies_of) - len(groups)
        log.info(f"{extra:,} images are copies of others, and stay on the same side of the split")
    return _divide_by_chance(images, held_out)


def drawn_by_seed(images: ImageSet, seed: int) -> list[int]:
    """The positions that a run of format 1 held out."""
    classes = _shuffled_classes(images, seed)
    return sorted(index for members, share in classes for index in members[:share])


def hold_out_by_seed(images: ImageSet, seed: int) -> Split:
    """The split of a run of format 1, whose training set must not change."""
    split = _divide_by_chance(images, set(drawn_by_seed(images, seed)))
    try:
        split = without_copies(split)
    except InputError:
        raise InputError(
            f"most of the images that this run holds out from {images.origin} are copies of its "
            "training images. Choose another --out: a new run keeps copies on one side"
        ) from None
    return _as_ours(split.train, split.test)
