"""An SVM as a net's last layer, with probabilities that are calibrated on held-out folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from ...runtime import progress
from ..svm import LinearSVM
from .protocol import C_CHOICES

FOLDS = 5
_ABSENT = -1e4  # the score of a class that an SVM has not seen


@dataclass(frozen=True)
class Samples:
    features: np.ndarray  # of unit length
    labels: np.ndarray
    originals: np.ndarray  # the same number for images that are copies of each other
    classes: int
    balanced: bool  # whether a small class counts as much as a large one

    def take(self, chosen: np.ndarray) -> "Samples":
        return replace(
            self,
            features=self.features[chosen],
            labels=self.labels[chosen],
            originals=self.originals[chosen],
        )

    @cached_property
    def folds(self) -> np.ndarray:
        """Each class is dealt out over the folds, and copies stay together."""
        _, firsts, places = np.unique(self.originals, return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(0).permutation(len(firsts))
        by_class = shuffled[np.argsort(self.labels[firsts][shuffled], stable=True)]
        dealt = np.empty(len(firsts), int)
        dealt[by_class] = np.arange(len(firsts)) % FOLDS
        return dealt[places]

    @cached_property
    def contested(self) -> np.ndarray:
        """The images that have a copy in another class."""
        pairs = np.unique(np.stack([self.originals, self.labels]), axis=1)
        originals, classes = np.unique(pairs[0], return_counts=True)
        return np.isin(self.originals, originals[classes > 1])

    @cached_property
    def measurable(self) -> np.ndarray:
        """The images with one class, which is still there when their fold is held out."""
        in_fold = np.zeros((self.classes, FOLDS), bool)
        in_fold[self.labels, self.folds] = True
        has_rival = in_fold.sum(1) > 1
        return has_rival[self.labels] & ~self.contested

    def held_out(self) -> list[np.ndarray]:
        return [self.folds == fold for fold in np.unique(self.folds)]


@dataclass(frozen=True)
class Head:
    weight: np.ndarray  # classes x features; a softmax of its scores gives probabilities
    bias: np.ndarray
    c: float


def _layer(svm: LinearSVM, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Fits the SVM, and gives it a row for every class."""
    weight = np.zeros((samples.classes, samples.features.shape[1]), np.float32)
    bias = np.full(samples.classes, _ABSENT, np.float32)
    present = np.unique(samples.labels)
    if len(present) == 1:
        bias[present] = 0
        return weight, bias
    svm.fit(samples.features, samples.labels)
    # Two classes make one problem, whose score is the second one's.
    sides = np.array([-1, 1]) if len(present) == 2 else np.ones(len(present))
    weight[present], bias[present] = sides[:, None] * svm.coef_, sides * svm.intercept_
    return weight, bias


def _held_out_scores(samples: Samples, choices: Sequence[float]) -> np.ndarray:
    """For each C, each image's scores from the SVM of the other folds."""
    scores = np.zeros((len(choices), len(samples.labels), samples.classes), np.float32)
    for held in samples.held_out():
        rest, features = samples.take(~held), samples.features[held]
        # Comparing takes less precision than the final fit.
        svm = LinearSVM(tol=1e-2, warm_start=True, balanced=samples.balanced)
        for index, c in enumerate(choices):
            weight, bias = _layer(svm.set_params(C=c), rest)
            scores[index, held] = features @ weight.T + bias
    return scores


def _calibrate(scores: np.ndarray, samples: Samples) -> tuple[float, float]:
    """The least cross-entropy of held-out scores, and the factor on them that gives it."""
    scores, labels = scores[samples.measurable], samples.labels[samples.measurable]
    seen = scores > _ABSENT / 2
    counts = np.bincount(labels)
    weights = 1 / counts[labels] if samples.balanced else None
    # As in Platt's method: a few images, all of them right, do not justify certainty.
    doubt = 1 / (len(labels) + 2)

    def cost(exponent: float) -> float:
        logs = log_softmax(scores * np.float32(np.exp(exponent)), axis=1)
        true = logs[np.arange(len(labels)), labels]
        costs = (1 - doubt) * true + doubt * logs.mean(1, where=seen)
        return -float(np.average(costs, weights=weights))

    best = minimize_scalar(cost, bounds=(-3, 7), method="bounded", options={"xatol": 0.01})
    return float(best.fun), float(np.exp(best.x))


def fit_head(samples: Samples, c: float | None) -> Head:
    """Unless it is given, C is the one whose held-out probabilities are best. With few images that
    is a steadier guide than their accuracy."""
    choices, factor = [c] if c else C_CHOICES, 1.0
    if samples.measurable.any():
        calibrations = [
            _calibrate(scores, samples) for scores in _held_out_scores(samples, choices)
        ]
        (_, factor), c = min(zip(calibrations, choices))
    c = c or 1.0
    weight, bias = _layer(LinearSVM(c, balanced=samples.balanced), samples)
    return Head(factor * weight, np.where(bias == _ABSENT, bias, factor * bias), c)


def cross_validate(samples: Samples, c: float | None) -> np.ndarray:
    """Each image's class according to a head that was made, C and all, without its fold."""
    predicted = np.empty_like(samples.labels)
    with progress.track("Cross-validating", FOLDS, "folds") as advance:
        for held in samples.held_out():
            head = fit_head(samples.take(~held), c)
            predicted[held] = (samples.features[held] @ head.weight.T + head.bias).argmax(1)
            advance(1)
    return predicted
