"""A model's features on another data set: L2 norm, a linear SVM, mean per-class accuracy."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold

from ..data.images import read_bytes
from ..data.imageset import ImageSet
from ..data.layouts import Split, find_splits
from ..model.model import Model
from ..runtime import progress
from ..runtime.errors import InputError, some
from .features import extract, feature_width
from .scoring import Sweep, protocol
from .svm import LinearSVM

C_CHOICES = (0.1, 1.0, 10.0, 100.0)
_FOLDS = 3
_PUBLISHED = {("MIT67", 67), ("SUN397", 397)}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TransferSet:
    folder: Path
    splits: list[Split]
    images: ImageSet  # each image of every split, once

    @property
    def published_as(self) -> str | None:
        """The name of the paper's benchmark, if this is one."""
        first = self.splits[0]
        return (
            first.layout if (first.layout, len(first.train.classes or ())) in _PUBLISHED else None
        )


def open_transfer_set(folder: Path) -> TransferSet:
    """Find and check a data set's partitions, before any feature is computed."""
    splits = find_splits(folder, prefer_test=True)
    if not splits:
        raise InputError(
            f"{folder} has no training and test split. It needs train/ with test/ or val/, MIT67's "
            "TrainImages.txt and TestImages.txt, or SUN397's Training_01.txt and Testing_01.txt"
        )
    splits = [replace(s, train=s.train.present(), test=s.test.present()) for s in splits]
    names = list(dict.fromkeys(p for s in splits for p in (*_paths(s.train), *_paths(s.test))))
    found = TransferSet(folder, splits, ImageSet(folder, Path(), names, np.zeros(len(names), int)))
    content = _contents(names)
    for split in splits:
        if len(known := set(split.train.labels.tolist())) < 2:
            raise InputError(f"{split.train.origin} has fewer than two classes")
        if unseen := sorted(set(split.test.labels.tolist()) - known):
            listed = [split.train.classes[n] for n in unseen] if split.train.classes else unseen
            raise InputError(f"{split.train.origin} has no images of {some(listed)}")
        trained = {content[path]: path for path in _paths(split.train)}
        both = [(trained[content[p]], p) for p in _paths(split.test) if content[p] in trained]
        message = (
            f"these images are in both the training and the test split of {folder}: "
            f"{some([a if a == b else f'{a} = {b}' for a, b in both], 5)}"
        )
        # Copies inside a published split are part of the figures that others report.
        if any(a == b or not found.published_as for a, b in both):
            raise InputError(message)
        if both:
            log.warning(f"Warning: {message}")
    return found


def _paths(images: ImageSet) -> list[str]:
    return [os.path.normpath(os.path.join(images.root, name)) for name in images.names]


def _contents(paths: Sequence[str]) -> dict[str, object]:
    """Something equal for files with equal bytes. Only files that share a size are read."""
    sizes = {path: os.path.getsize(path) for path in paths}
    counts = Counter(sizes.values())
    return {
        path: hashlib.sha1(read_bytes(Path(path))).digest() if size and counts[size] > 1 else path
        for path, size in sizes.items()
    }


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
    train, test = ([row[path] for path in _paths(part)] for part in (split.train, split.test))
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
    model: Model, data: TransferSet, how: Sweep, blob: str | None = None, c: float | None = None
) -> dict[str, Any]:
    blob = blob or model.feature_blob
    features = np.empty((len(data.images), feature_width(model, blob)), np.float32)
    filled = 0
    for batch, _ in extract(model, data.images, blob, how):
        norms = np.linalg.norm(batch, axis=1, keepdims=True)
        features[filled : filled + len(batch)] = batch / np.maximum(norms, 1e-30)
        filled += len(batch)
    treatment = protocol(model, blob, how.views) | {"blob": blob}
    model.close()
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
