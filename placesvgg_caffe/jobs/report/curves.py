"""Which charts a page has: three for each training, and two that compare them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...formats.log import Curve, Curves
from .drawing import Line, Stroke, chart, stroke
from .sheets import sheet

_SMOOTHED_OVER = 15  # the window is this part of a curve
_TRAINING = Stroke("#56b4e9")
_NOISE = Stroke("#cfe6f5", width=0.8)


def _is_loss(name: str) -> bool:
    return "loss" in name.rpartition("/")[2].lower()


def accuracies(curves: Curves, has_top5: bool = True) -> dict[str, Curve]:
    """The test outputs that are shares of one, in per cent. GoogLeNet's are like 'loss3/top-1'."""
    return {
        name: {iteration: 100 * value for iteration, value in curve.items()}
        for name, curve in curves.tests.items()
        if not _is_loss(name)
        and all(0 <= value <= 1 for value in curve.values())
        and (has_top5 or not name.endswith("5"))
    }


def smoothed(curve: Curve) -> Curve:
    """A running median, which one wild batch does not move. It narrows towards the start, where
    the loss falls fastest."""
    points = sorted(point for point in curve.items() if math.isfinite(point[1]))
    values, reach = np.array([value for _, value in points]), len(points) // (2 * _SMOOTHED_OVER)
    places = np.unique(np.linspace(0, len(points) - 1, min(len(points), 400)).astype(int))
    return {
        points[n][0]: float(np.median(values[n - min(n, reach) : n + min(n, reach) + 1]))
        for n in places
    }


def loss_ceiling(trainings: list[Curves]) -> float | None:
    """Where to cut the axis, if a loss rose so far above its start that it would flatten the rest.
    A loss that was out of range from the start, such as 87, has no say beside others."""
    losses = [[v for _, v in sorted(t.loss.items()) if math.isfinite(v)] for t in trainings]
    starts = [values[0] for values in losses if values]
    if not starts or min(starts) <= 0:
        return None
    ceiling = 1.5 * max(start for start in starts if start <= 10 * min(starts))
    tested = [v for t in trainings for n, c in t.tests.items() if _is_loss(n) for v in c.values()]
    highest = max(value for values in (*losses, tested) for value in values if math.isfinite(value))
    return ceiling if highest > 2 * ceiling else None


def _present(charts: list[dict[str, Any] | None]) -> list[dict[str, Any]]:
    return list(filter(None, charts))


def of_one(curves: Curves, has_top5: bool) -> list[dict[str, Any]]:
    losses = [Line("", curves.loss, _NOISE), Line("training", smoothed(curves.loss), _TRAINING)]
    tested = {name: curve for name, curve in curves.tests.items() if _is_loss(name)}
    for index, (name, curve) in enumerate(tested.items(), 1):
        title = f"validation {name}" if len(tested) > 1 else "validation"
        losses.append(Line(title, curve, stroke(index), has_dots=True))
    shares = enumerate(accuracies(curves, has_top5).items(), 1)
    lines = [Line(name, curve, stroke(index), has_dots=True) for index, (name, curve) in shares]
    return _present(
        [
            chart("Loss", losses, ceiling=loss_ceiling([curves])),
            chart("Validation accuracy, %", lines),
            chart("Learning rate", [Line("", curves.rate, stroke(0))], is_logarithmic=True),
        ]
    )


def as_csv(curves: Curves) -> str:
    """The values as they were logged."""
    columns = curves.by_name()
    iterations = sorted(set().union(*columns.values()))
    rows = ([n, *(curve.get(n) for curve in columns.values())] for n in iterations)
    return sheet(["iteration", *columns], rows)


def side_by_side(trainings: Mapping[str, Curves]) -> list[dict[str, Any]]:
    if len(trainings) < 2:
        return []
    losses, shares = [], []
    for index, (name, curves) in enumerate(trainings.items()):
        losses.append(Line(name, smoothed(curves.loss), stroke(index)))
        found = accuracies(curves, has_top5=False) or accuracies(curves)
        if found:
            output = list(found)[-1]  # auxiliary heads come first
            shares.append(Line(f"{name}: {output}", found[output], stroke(index)))
    return _present(
        [
            chart("Training loss", losses, ceiling=loss_ceiling(list(trainings.values()))),
            chart("Validation accuracy, %", shares),
        ]
    )
