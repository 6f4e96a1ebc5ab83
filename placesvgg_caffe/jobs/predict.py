"""Scene names for photographs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.folders import images_below
from ..data.imageset import ImageSet
from ..model.model import TrainedModel
from ..runtime.errors import InputError, some
from .scoring import Scoring, Sweep


class Guess(NamedTuple):
    name: str
    label: int
    probability: float


def find_images(paths: Sequence[Path]) -> list[Path]:
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"these do not exist: {some(missing)}")
    found = []
    for path in paths:
        inside = [path / name for name in images_below(path)] if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path} holds no images")
        found += inside
    return found


def best_guesses(model: TrainedModel, probabilities: np.ndarray, top: int) -> list[Guess]:
    best = np.argsort(-probabilities, stable=True)[:top].tolist()
    return [Guess(model.name_of(label), label, float(probabilities[label])) for label in best]


def predict(scoring: Scoring, paths: Sequence[Path], how: Sweep, top: int) -> list[list[Guess]]:
    model = scoring.model
    model.require_classifier()
    source = ImageSet(Path(), Path(), list(map(str, paths)), np.zeros(len(paths), int))

    def averaged(values: np.ndarray) -> np.ndarray:
        return model.as_probabilities(values).mean(1)

    batches = scoring.sweep(source, model.scores.blob, how, averaged, "Predicting")
    return [best_guesses(model, row, top) for rows, _ in batches for row in rows]
