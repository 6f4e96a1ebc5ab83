"""A one-vs-rest linear SVM that solves all its classes at once.

It minimises LinearSVC's default objective, |w|^2 / 2 + C * sum(max(0, 1 - y * w.x)^2), where x
ends in a constant 1 for the intercept. The classes share their two matrix products per step.
"""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

_RANK = 32  # of the preconditioner


class LinearSVM(ClassifierMixin, BaseEstimator):
    """`tol` bounds each class's objective above its minimum, as a share of that objective.
    `balanced` gives each class the same weight, however many samples it has."""

    def __init__(
        self,
        C: float = 1.0,
        tol: float = 2e-5,
        max_iter: int = 2000,
        warm_start: bool = False,
        balanced: bool = False,
    ) -> None:
        self.balanced = balanced
        self.C, self.tol, self.max_iter, self.warm_start = C, tol, max_iter, warm_start

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32])
        with warnings.catch_warnings(action="ignore"):  # that the classes have few samples each
            check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2 or not self.C > 0:
            raise ValueError("an SVM needs more than one class, and a positive C")
        # Like LinearSVC, two classes make one problem.
        positives = np.arange(int(len(self.classes_) == 2), len(self.classes_))
        signs = np.where(labels == positives[:, None], 1, -1).astype(X.dtype)
        if self.balanced:  # a sample's sign is as large as the root of its weight
            counts = np.bincount(labels)
            signs *= np.sqrt(counts.mean() / counts[labels]).astype(X.dtype)
        weights = np.zeros((len(signs), X.shape[1] + 1), X.dtype)
        if self.warm_start and getattr(self, "coef_", weights).shape == weights[:, :-1].shape:
            weights[:, :-1], weights[:, -1] = self.coef_, self.intercept_
        self.n_iter_: int = _minimise(X, signs, weights, self.C, self.tol, self.max_iter)
        if self.n_iter_ == self.max_iter:
            warnings.warn("the SVM did not converge in max_iter steps", ConvergenceWarning, 2)
        self.coef_: np.ndarray = weights[:, :-1]
        self.intercept_: np.ndarray = weights[:, -1]
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=[np.float64, np.float32])
        scores = X @ self.coef_.T + self.intercept_
        return scores.ravel() if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b)[:, None]


def _scores(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights[:, :-1] @ X.T + weights[:, -1:]


def _combine(X: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.hstack([shares @ X, shares.sum(1, keepdims=True)])


def _main_directions(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The directions in which the data are largest, and the mean square along each."""
    rank = min(_RANK, len(X), X.shape[1] + 1)
    basis = np.random.default_rng(0).standard_normal((rank, X.shape[1] + 1)).astype(X.dtype)
    for _ in range(2):
        basis = np.linalg.qr(_combine(X, _scores(X, basis)).T)[0].T
    along = _scores(X, basis)
    squares, turn = np.linalg.eigh(along @ along.T / len(X))
    return turn.T @ basis, squares.clip(0)


def _minimise(
    X: np.ndarray, signs: np.ndarray, result: np.ndarray, C: float, tol: float, most: int
) -> int:
    """Preconditioned conjugate gradients with an exact line search, in place in `result`."""
    basis, squares = _main_directions(X)
    live, weights = np.arange(len(signs)), result.copy()
    slack = np.abs(signs) - signs * _scores(X, weights)
    direction, previous = np.zeros_like(weights), np.zeros_like(weights)
    scale = np.full((len(signs), 1), np.inf, X.dtype)
    for step in range(most):
        short = np.maximum(slack, 0)
        gradient = weights - 2 * C * _combine(X, signs * short)
        # The objective is 1-strongly convex, so it lies within |gradient|^2 / 2 of its minimum.
        objective = _dot(weights, weights) / 2 + C * _dot(short, short)
        going = (_dot(gradient, gradient) / 2 > tol * objective).ravel()
        if not going.any():
            return step + 1
        if not going.all():
            live, signs, slack, weights, gradient, direction, previous, scale = (
                array[going]
                for array in (live, signs, slack, weights, gradient, direction, previous, scale)
            )
        # Shrink the few directions in which the curvature towers over the rest.
        curvature = 1 + 2 * C * (slack > 0).sum(1, keepdims=True, dtype=X.dtype) * squares
        eased = gradient + (gradient @ basis.T * (curvature[:, :1] / curvature - 1)) @ basis
        carry = np.maximum(_dot(eased, gradient - previous) / scale, 0)
        direction, previous, scale = carry * direction - eased, gradient, _dot(eased, gradient)
        gain = signs * _scores(X, direction)
        length = _line_search(weights, direction, slack, gain, C)
        weights += length * direction
        slack -= length * gain
        result[live] = weights
    return most


def _line_search(
    weights: np.ndarray, direction: np.ndarray, slack: np.ndarray, gain: np.ndarray, C: float
) -> np.ndarray:
    """Newton's method on a piecewise quadratic: exact once the set of violators stops changing."""
    slope, curve = _dot(weights, direction), _dot(direction, direction)
    length = np.zeros_like(slope)
    for _ in range(20):
        active = gain * (slack > length * gain)
        better = (2 * C * _dot(active, slack) - slope) / (curve + 2 * C * _dot(active, gain))
        settled = np.all(np.abs(better - length) <= 0.02 * np.abs(better))
        length = better
        if settled:
            break
    return length
