"""Top-1 and top-5 accuracy, over ten views and for the centre crop."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..data.classes import class_finder, folder_of, number_finder, numbers_of
from ..data.copies import marked
from ..data.groups import Groups
from ..data.imageset import ImageSet, numbers_by_paths
from ..data.records import Records
from ..data.sources import Source
from ..data.views import centre_index
from ..formats.arrays import append_rows, begin_npy
from ..model.model import TrainedModel
from ..runtime.errors import InputError
from ..runtime.outputs import writing
from .opening import refuse_trained_images
from .scoring import Scoring, Sweep

_PLACES205 = 205  # its index is not in sorted order

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    summary: dict[str, Any]
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray


def renumbering(model: TrainedModel, source: Source) -> np.ndarray | None:
    """The model's number for each of the source's labels, or None if they already agree."""
    if source.classes is None or source.names_inferred:
        return _by_paths(source, model.classes) if model.classes else None
    if model.classes:
        return _by_names(source, source.classes, model.classes)
    count = len(source.classes)
    are_numbers = all(name.isdecimal() for name in source.classes)
    if source.self_numbered and are_numbers and count < model.class_count:
        return np.array([int(name) for name in source.classes])
    if count != model.class_count or (source.self_numbered and count == _PLACES205):
        raise InputError(
            f"{source.origin} has {count} classes and the model {model.class_count} unnamed "
            "outputs, so nothing says which output is which class. Give --labels, with the "
            "model's class names in order"
        )
    return None


def _by_names(source: Source, names: list[str], classes: list[str]) -> np.ndarray | None:
    if classes[: len(names)] == names:
        return None
    # Only the classes that occur need to be known to the model.
    used = np.unique(source.labels) if isinstance(source, ImageSet) else np.arange(len(names))
    numbers = np.full(len(names), -1)
    numbers[used] = numbers_of([names[label] for label in used], classes, source.origin)
    return numbers


def _by_paths(source: Source, classes: list[str]) -> np.ndarray | None:
    if isinstance(source, ImageSet):
        return numbers_by_paths(source.names, source.labels, source.classes, classes, source.origin)
    # A database keeps its paths in its keys. Look at a few before reading them all.
    first = (source.file_name(index) for index in range(min(len(source), 20)))
    if not source.classes and not any(map(class_finder(classes), map(folder_of, first))):
        return None
    paths, labels = zip(*map(source.entry, range(len(source))))
    return numbers_by_paths(paths, np.array(labels), source.classes, classes, source.origin)


def renumbered(labels: np.ndarray, numbers: np.ndarray | None, source: Source) -> np.ndarray:
    if numbers is None:
        return labels
    if labels.min() < 0 or labels.max() >= len(numbers):
        raise InputError(f"{source.origin} has labels beyond its {len(numbers)} class names")
    return numbers[labels]


def _mind_trained_images(model: TrainedModel, source: Source) -> None:
    """Weights know the held-out images of a folder that we split for them."""
    refuse_trained_images(model, source)
    fitted_on = model.provenance.head_sample
    if fitted_on and isinstance(source, ImageSet) and (seen := marked(source, fitted_on)):
        found = (
            f"{source.origin} holds images that the classifier of {model.weights_path} was fitted "
            f"on, such as {source.name(seen[0])}"
        )
        if source.is_held_out_by_us:
            raise InputError(f"{found}. Evaluate it on new images")
        log.warning(f"{found}, so these figures are too high")
    if isinstance(source, Records) and set(fitted_on) & set(source.summary().get("sample", [])):
        log.warning(
            f"{source.origin} holds images that the classifier of {model.weights_path} was fitted "
            "on, so these figures are too high"
        )
    held_out = model.provenance.held_out
    count = len(marked(source, held_out)) if held_out and isinstance(source, ImageSet) else 0
    if 0 < count < len(source):
        log.warning(
            f"These are not all new images: the weights were trained on this folder, less "
            f"{count:,} that were held out. Add --split val to score those alone"
        )


def _ranks(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How many classes come before the true one. A tie goes to the lower number, as in argmax."""
    true = np.take_along_axis(probabilities, labels[:, None], 1)
    earlier = np.arange(probabilities.shape[1]) < labels[:, None]
    return ((probabilities > true) | ((probabilities == true) & earlier)).sum(1)


def _is_labelled_by(groups: Groups, source: Source) -> bool:
    find = number_finder(groups.names)
    return bool(source.classes) and all(find(name) is not None for name in source.classes or ())


def evaluate(
    scoring: Scoring,
    source: Source,
    how: Sweep,
    scores: Path | None = None,
    groups: Groups | None = None,
) -> Evaluation:
    """Score every image once. `scores` receives the N x classes averaged probabilities. With
    `groups`, those take the classes' place, and the images may be labelled by either."""
    model, blob = scoring.model, scoring.model.scores.blob
    model.require_classifier()
    to_group = groups.of_class if groups else None
    if groups and _is_labelled_by(groups, source):
        numbers: np.ndarray | None = np.array(numbers_of(source.classes or (), groups.names, ""))
        to_group = None
    else:
        numbers = renumbering(model, source)
    _mind_trained_images(model, source)

    def checked(labels: np.ndarray) -> np.ndarray:
        labels = renumbered(labels, numbers, source)
        if labels.min() < 0 or labels.max() >= model.class_count:
            bad = labels.max() if labels.min() >= 0 else labels.min()
            hint = " Are they 1-based?" if bad == model.class_count else ""
            raise InputError(
                f"{source.origin} has the label {bad}, outside the model's "
                f"[0, {model.class_count}).{hint}"
            )
        return labels if to_group is None else to_group[labels]

    def averaged_and_centre(values: np.ndarray) -> np.ndarray:
        probabilities = model.as_probabilities(values)
        if groups and len(values):
            probabilities = groups.summed(probabilities)
        return np.stack([probabilities.mean(1), probabilities[:, centre_index(how.views)]], 1)

    if isinstance(source, ImageSet):
        checked(source.labels)
    rows = []
    with ExitStack() as stack:
        file = stack.enter_context(writing(scores)) if scores and scoring.leads else None
        if file:
            begin_npy(file, (len(source), len(groups.names) if groups else model.class_count))
        batches = scoring.sweep(source, blob, how, averaged_and_centre, "Evaluating")
        for both, labels in batches:
            averaged, centre = both[:, 0], both[:, 1]
            labels = checked(labels)
            ranks = (_ranks(averaged, labels), _ranks(centre, labels))
            rows.append((labels, averaged.argmax(1), averaged.max(1), *ranks))
            if file:
                append_rows(file, averaged)
    labels, predicted, confidence, rank, centre_rank = map(np.concatenate, zip(*rows))
    summary = {
        "images": len(labels),
        **{f"top{k}": 100 * float(np.mean(rank < k)) for k in (1, 5)},
        **{f"centre_top{k}": 100 * float(np.mean(centre_rank < k)) for k in (1, 5)},
        "protocol": scoring.protocol(blob, how),
    }
    if groups:
        summary["groups"] = groups.names
    return Evaluation(summary, labels, predicted, confidence)
