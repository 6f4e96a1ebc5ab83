"""The paper's protocol: an SVM for each partition, and its mean per-class accuracy."""

from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold

from ...runtime import progress
from ..svm import LinearSVM

C_CHOICES = (0.1, 1.0, 10.0, 100.0)
_FOLDS = 3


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


def measure_partition(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, truth: np.ndarray, c: float | None
) -> dict[str, Any]:
    c = c or choose_c(train, labels)
    predicted = LinearSVM(c).fit(train, labels).predict(test)
    return {
        "accuracy": mean_class_accuracy(truth, predicted),
        "overall_accuracy": 100 * float(np.mean(predicted == truth)),
        "svm_c": c,
        "train_images": len(train),
        "test_images": len(test),
    }
