"""The labelled images that a transfer works on."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...data.imageset import ImageSet
from ...data.sources import announce, open_data_set
from ...data.splits import Split, without_copies
from ...runtime.errors import InputError, some


@dataclass(frozen=True)
class TransferSet:
    folder: Path
    train: ImageSet  # of the first split, or all of the images if there is none
    splits: list[Split]
    published_as: str | None  # the name of the benchmark, if this is one

    def paths(self) -> list[str]:
        """Each image of every split, once."""
        parts = [self.train, *(part for split in self.splits for part in (split.train, split.test))]
        return list(dict.fromkeys(path for part in parts for path in part.paths()))

    def without(self, paths: Collection[str]) -> "TransferSet":
        def rest(part: ImageSet) -> ImageSet:
            return part.without([n for n, path in enumerate(part.paths()) if path in paths])

        splits = [Split(rest(split.train), rest(split.test)) for split in self.splits]
        return _checked(replace(self, train=rest(self.train), splits=splits))


def open_transfer_set(folder: Path, needs_split: bool = False) -> TransferSet:
    """Find and check a data set, before any feature is computed."""
    data = open_data_set(folder, for_testing=True)
    if needs_split and not data.splits:
        raise InputError(
            f"{folder} has no training and test split. It needs train/ with a labelled test/ or "
            "val/, or lists such as train.txt and val.txt, MIT67's or SUN397's"
        )
    splits = [Split(split.train.present(), split.test.present()) for split in data.splits]
    splits = [without_copies(split, bool(data.published_as)) for split in splits]
    train = splits[0].train if splits else data.images.present()
    announce(train, "training images" if splits else "images")
    if splits:
        announce(splits[0].test, "test images")
    return _checked(TransferSet(folder, train, splits, data.published_as))


def _checked(data: TransferSet) -> TransferSet:
    for train in (data.train, *(split.train for split in data.splits)):
        if len(np.unique(train.labels)) < 2:
            raise InputError(f"{train.origin} has fewer than two classes")
    for split in data.splits:
        if unseen := np.setdiff1d(split.test.labels, split.train.labels).tolist():
            listed = [split.train.classes[n] for n in unseen] if split.train.classes else unseen
            raise InputError(f"{split.train.origin} has no images of {some(listed)}")
    return data
