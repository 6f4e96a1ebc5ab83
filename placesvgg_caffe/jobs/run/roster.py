"""Telling whether two runs were validated on the same photographs, however they packed them."""

from typing import NamedTuple

import numpy as np

from ...data.records import Records

_SAMPLE = 200
_TOLERANCE = 6  # grey levels, which cover another size, resize or encoding


class Roster(NamedTuple):
    images: np.ndarray  # each record's class and file name
    colours: np.ndarray  # the mean of some of them, since other photographs may have those names

    @property
    def order(self) -> np.ndarray:
        """Puts values for the records in an order that every packing shares."""
        return np.argsort(self.images, stable=True)

    def matches(self, other: "Roster") -> bool:
        if not np.array_equal(self.images[self.order], other.images[other.order]):
            return False
        # A net that takes the middle of an image has other colours in a few of them.
        return np.quantile(np.abs(self.colours - other.colours), 0.75) <= _TOLERANCE


def roster_of(records: Records) -> Roster:
    classes = records.classes or []
    names = []
    for file, label in map(records.entry, range(len(records))):
        names.append(f"{classes[label] if label < len(classes) else label}\t{file}")
    images = np.array(names)
    sample = Roster(images, np.empty(0)).order[:: -(-len(images) // _SAMPLE)]
    return Roster(images, np.array([records.load(index)[0].mean() for index in sample.tolist()]))
