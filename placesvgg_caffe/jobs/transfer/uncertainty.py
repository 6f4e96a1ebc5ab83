"""Cross-validated accuracies, with their 95% intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .head import FOLDS, Samples

_Z = 1.96


def _wilson(share: float, count: float) -> list[float]:
    centre = share + _Z**2 / (2 * count)
    reach = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    edges = np.array([centre - reach, centre + reach]) / (1 + _Z**2 / count)
    return (100 * edges).round(6).clip(0, 100).tolist()


def accuracies(samples: Samples, predicted: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Copies count once. A class of one photograph cannot be measured."""
    _, distinct = np.unique(samples.originals, return_index=True)
    counted = distinct[samples.measurable[distinct]]
    labels, is_right = samples.labels[counted], (predicted == samples.labels)[counted]
    counts = np.bincount(labels, minlength=samples.classes)
    shares = np.bincount(labels, is_right, samples.classes) / counts.clip(1)
    by_class = [
        {
            "name": name,
            "images": int(images),
            "measured": int(count),
            "accuracy": 100 * float(share) if count else None,
            "interval": _wilson(share, count) if count else None,
        }
        for name, images, share, count in zip(names, np.bincount(samples.labels), shares, counts)
    ]
    measured = counts > 0
    mean = float(shares[measured].mean())
    # A mean over uneven classes is as certain as one over this many images in even ones.
    effective = measured.sum() ** 2 / (1 / counts[measured]).sum()
    return {
        "accuracy": 100 * mean,
        "interval": _wilson(mean, effective),
        "overall_accuracy": 100 * float(is_right.mean()),
        "measured_classes": int(measured.sum()),
        "folds": min(FOLDS, len(distinct)),
        "by_class": by_class,
    }
