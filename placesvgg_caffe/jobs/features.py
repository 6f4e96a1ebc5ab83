"""One blob's values for every image, averaged over the views."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..data.imageset import ImageSet
from ..data.sources import Source
from ..formats.arrays import append_rows, begin_npy
from ..runtime.outputs import writing
from .evaluate import renumbered, renumbering
from .scoring import Labelled, Scoring, Sweep


def extract(scoring: Scoring, source: Source, blob: str, how: Sweep) -> Iterator[Labelled]:
    return scoring.sweep(source, blob, how, lambda values: values.mean(1), f"Extracting {blob}")


def write_features(
    scoring: Scoring, source: Source, blob: str, how: Sweep, out: Path
) -> tuple[int, int]:
    """Write an .npz of `features`, `labels` and, where they are known, `names` and `classes`."""
    model = scoring.model
    shape = (len(source), model.width_of(blob))
    batches = extract(scoring, source, blob, how)
    if not scoring.leads:
        for _ in batches:
            pass
        return shape
    # Classes that the model knows keep its numbers. Any others are a new task, with their own.
    known = bool(source.classes and model.classes and set(source.classes) <= set(model.classes))
    numbers = renumbering(model, source) if known else None
    seen = []
    with writing(out) as file, zipfile.ZipFile(file, "w") as archive:
        with archive.open("features.npy", "w", force_zip64=True) as member:
            begin_npy(member, shape)
            for features, labels in batches:
                append_rows(member, features)
                seen.append(renumbered(labels, numbers, source))
        arrays = {
            "labels": np.concatenate(seen),
            "names": source.names if isinstance(source, ImageSet) else None,
            "classes": model.classes if known else source.classes,
        }
        for name, array in arrays.items():
            if array is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, np.asarray(array))
    return shape
