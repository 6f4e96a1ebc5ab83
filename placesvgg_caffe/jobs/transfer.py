"""A model's features on another data set: L2 norm, a linear SVM, mean per-class accuracy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold

from ..data.imageset import ImageSet
from ..data.sources import announce, open_data_set
from ..data.splits import Split, without_copies
from ..runtime import progress
from ..runtime.errors import InputError, some
from .features import extract
from .scoring import Scoring, Sweep
from .svm import LinearSVM

C_CHOICES = (0.1, 1.0, 10.0, 100.0)
_FOLDS = 3


@dataclass(frozen=True)
class TransferSet:
    folder: Path
    splits: list[Split]
    images: ImageSet  # each image of every split, once
    published_as: str | None  # the name of the benchmark, if this is one


def open_transfer_set(folder: Path) -> TransferSet:
    """Find and check a data set's partitions, before any feature is computed."""
    data = open_data_set(folder, for_testing=True)
    if not data.splits:
        raise InputError(
            f"{folder} has no training and test split. It needs train/ with a labelled test/ or "
            "val/, or lists such as train.txt and val.txt, MIT67's or SUN397's"
        )
    splits = [Split(split.train.present(), split.test.present()) for split in data.splits]
    splits = [without_copies(split, bool(data.published_as)) for split in splits]
    announce(splits[0].train, "training images")
    announce(splits[0].test, "test images")
    for split in splits:
        if len(known := set(split.train.labels.tolist())) < 2:
            raise InputError(f"{split.train.origin} has fewer than two classes")
        if unseen := sorted(set(split.test.labels.tolist()) - known):
            listed = [split.train.classes[n] for n in unseen] if split.train.classes else unseen
            raise InputError(f"{split.train.origin} has no images of {some(listed)}")
    parts = [part for split in splits for part in (split.train, split.test)]
    names = list(dict.fromkeys(path for part in parts for path in part.paths()))
    images = ImageSet(folder, Path(), names, np.zeros(len(names), int))
    return TransferSet(folder, splits, images, data.published_as)


def mean_class_accuracy(labels: np.ndarray, predicted: np.ndarray) -> float:
    counts = np.bincount(labels)
    right = np.bincount(labels, weights=labels == predicted)
    return 100 * float(np.mean(right[counts > 0] / counts[counts > 0]))


def choose_c(features: np.ndarray, labels: np.ndarray) -> float:
    """The C that does best under cross-validation on the training split. Ties go to the smaller."""
    counts = np.bincount(labels)
    folds = min(_FOLDS, counts[counts > 0].min())
    if folds < 2:
        return 1.0
    scores = np.zeros(len(C_CHOICES))
    with progress.track("Choosing C", folds * len(C_CHOICES), "fits") as advance:
        for train, test in StratifiedKFold(folds, shuffle=True, random_state=0).split(
            labels, labels
        ):
            # Ranking the choices takes less precision than the final fit.
            svm, known, held_out = (
                LinearSVM(tol=1e-2, warm_start=True),
                features[train],
                features[test],
            )
            for index, c in enumerate(C_CHOICES):
                svm.set_params(C=c).fit(known, labels[train])
                scores[index] += mean_class_accuracy(labels[test], svm.predict(held_out))
                advance(1)
    return C_CHOICES[int(scores.argmax())]


def _classify(
    features: np.ndarray, row: dict[str, int], split: Split, c: float | None
) -> dict[str, Any]:
    train, test = ([row[path] for path in part.paths()] for part in (split.train, split.test))
    known = features[train]
    c = c or choose_c(known, split.train.labels)
    predicted = LinearSVM(c).fit(known, split.train.labels).predict(features[test])
    return {
        "accuracy": mean_class_accuracy(split.test.labels, predicted),
        "overall_accuracy": 100 * float(np.mean(predicted == split.test.labels)),
        "svm_c": c,
        "train_images": len(train),
        "test_images": len(test),
    }


def transfer(
    scoring: Scoring, data: TransferSet, how: Sweep, blob: str | None = None, c: float | None = None
) -> dict[str, Any]:
    blob = blob or scoring.model.feature_blob
    features = np.empty((len(data.images), scoring.model.width_of(blob)), np.float32)
    filled = 0
    for batch, _ in extract(scoring, data.images, blob, how):
        norms = np.linalg.norm(batch, axis=1, keepdims=True)
        features[filled : filled + len(batch)] = batch / np.maximum(norms, 1e-30)
        filled += len(batch)
    treatment = scoring.protocol(blob, how) | {"blob": blob}
    scoring.close()
    row = {name: index for index, name in enumerate(data.images.names)}
    partitions = [_classify(features, row, split, c) for split in data.splits]
    accuracies = [partition["accuracy"] for partition in partitions]
    return {
        "accuracy": float(np.mean(accuracies)),
        "spread": float(np.std(accuracies, ddof=1)) if len(accuracies) > 1 else None,
        "classes": len(np.unique(data.splits[0].train.labels)),
        "images": len(features),
        "published_as": data.published_as,
        "partitions": partitions,
        "protocol": treatment,
    }
