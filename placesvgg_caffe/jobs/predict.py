"""Scene names for photographs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.folders import images_below
from ..data.groups import Groups
from ..data.images import is_image
from ..data.imageset import ImageSet
from ..data.lists import names_images, read_paths
from ..data.records import Records
from ..data.sources import Source
from ..formats.database import DATA_FILE, is_database
from ..runtime.errors import InputError, some
from .scoring import Problem, Scoring, Sweep


class Guess(NamedTuple):
    name: str
    label: int
    probability: float


class Prediction(NamedTuple):
    source: Source
    index_in_source: int
    guesses: list[Guess]
    best_class: int  # of the best guess, which may be a group

    @property
    def image(self) -> str:
        """Its path, or its key in a database."""
        return self.source.name(self.index_in_source)


def open_images(paths: Sequence[Path]) -> list[Source]:
    """Photographs, folders of them, lists and databases, in the order given."""
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"these do not exist: {some(missing)}")
    sources: list[Source] = []
    for are_databases, alike in groupby(paths, lambda p: is_database(p) or p.name == DATA_FILE):
        if are_databases:
            sources += map(Records, alike)
        else:
            names = [str(file) for path in alike for file in _files_of(path)]
            sources.append(ImageSet.of_paths(names))
    return sources


def _files_of(path: Path) -> list[Path]:
    if path.is_dir():
        if found := [path / name for name in images_below(path)]:
            return found
        raise InputError(f"{path} holds no images")
    is_list = path.is_file() and not is_image(str(path)) and names_images(path)
    return read_paths(path) if is_list else [path]


def best_guesses(name_of: Callable[[int], str], probabilities: np.ndarray, top: int) -> list[Guess]:
    best = np.argsort(-probabilities, stable=True)[:top].tolist()
    return [Guess(name_of(label), label, float(probabilities[label])) for label in best]


def predict(
    scoring: Scoring,
    sources: Sequence[Source],
    how: Sweep,
    top: int,
    on_bad: Callable[[Problem], None],
    groups: Groups | None = None,
) -> Iterator[Prediction]:
    """Each image as soon as it is scored. One that cannot be read goes to `on_bad` instead."""
    model = scoring.model
    model.require_classifier()

    def averaged(values: np.ndarray) -> np.ndarray:
        return model.as_probabilities(values).mean(1)

    for source in sources:
        batches = scoring.sweep_readable(
            source, model.scores.blob, how, averaged, "Predicting", on_bad
        )
        for rows, positions in batches:
            for row, position in zip(rows, positions.tolist()):
                if groups:
                    guesses = best_guesses(groups.names.__getitem__, groups.summed(row), top)
                    row = row * (groups.of_class == guesses[0].label)
                else:
                    guesses = best_guesses(model.name_of, row, top)
                yield Prediction(source, position, guesses, int(row.argmax()))
