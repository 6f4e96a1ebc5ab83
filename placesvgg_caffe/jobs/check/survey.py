"""A quick look at what a data layer will read."""

from dataclasses import dataclass

import numpy as np

from ...data.feed import Feed
from ...data.images import from_datum
from ...data.records import Records

_READ_ALL_BYTES, _READ_ALL_RECORDS = 1 << 30, 50_000
_SAMPLE = 500


@dataclass(frozen=True)
class Survey:
    in_order: np.ndarray  # the labels of all the records, or of an even spread of them
    labels: np.ndarray  # every label known to occur
    complete: bool
    mixes_grey_and_colour: bool = False

    @property
    def grouped_by_class(self) -> bool:
        classes = len(np.unique(self.in_order))
        runs = 1 + np.count_nonzero(np.diff(self.in_order))
        return 1 < classes == runs and len(self.in_order) >= classes + 8


def survey(feed: Feed, decode: bool) -> Survey:
    source = feed.source
    if not isinstance(source, Records):
        return Survey(source.labels, source.labels, complete=True)
    recorded = [int(label) for label in source.summary().get("label_counts", {})]
    size = source.database.read(0)[1].ByteSize()
    whole = len(source) <= min(_READ_ALL_RECORDS, _READ_ALL_BYTES // size) and not recorded
    count = len(source) if whole else min(_SAMPLE, len(source))
    labels, channels = [], set()
    for position in np.linspace(0, len(source) - 1, count).round().astype(int).tolist():
        key, datum = source.database.read(position, roughly=count < len(source))
        labels.append(datum.label)
        if decode and datum.encoded:
            channels.add(from_datum(datum, f"{key} of {source.origin}").shape[2])
    complete = bool(recorded) or count == len(source)
    return Survey(np.array(labels), np.array(labels + recorded), complete, len(channels) > 1)
