"""Loss, accuracy and rate, drawn as SVG. Names stay out of the drawings, in the page's legend."""

import base64
import io
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...formats.log import Curve, Curves

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_STYLES = ("-", "--", ":", "-.")

Line = tuple[Curve, str, str]  # with its colour and its style


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def accuracy_names(curves: Curves) -> list[str]:
    """Test outputs that are shares of one. GoogLeNet calls its accuracies 'loss3/top-1'."""
    return [
        name
        for name, curve in curves.tests.items()
        if "loss" not in name.rpartition("/")[2].lower()
        and all(0 <= v <= 1 for v in curve.values())
    ]


def draw_all(logs: Sequence[Curves]) -> list[dict[str, str]]:
    losses: list[Line] = []
    accuracies: list[Line] = []
    names = list(dict.fromkeys(name for curves in logs for name in accuracy_names(curves)))
    for index, curves in enumerate(logs):
        losses.append((curves.loss, colour(index), "-"))
        for name, curve in curves.tests.items():
            if name in accuracy_names(curves):
                percent = {iteration: 100 * value for iteration, value in curve.items()}
                accuracies.append((percent, colour(index), _STYLES[names.index(name) % 4]))
            elif "loss" in name.lower():
                losses.append((curve, colour(index), "--"))
    rates = [(curves.rate, colour(index), "-") for index, curves in enumerate(logs)]
    words = ("solid", "dashed", "dotted", "dash-dotted")
    key = ", ".join(f"{name} {words[index % 4]}" for index, name in enumerate(names))
    panels = (
        ("Loss", "training solid, validation dashed", losses),
        ("Validation accuracy, %", key, accuracies),
        ("Learning rate", "", rates),
    )
    return [
        {"title": title, "key": key, "image": _draw(lines, logarithmic=lines is rates)}
        for title, key, lines in panels
        if any(curve for curve, _, _ in lines)
    ]


def _draw(lines: Sequence[Line], logarithmic: bool) -> str:
    figure = Figure((4.2, 2.9), layout="constrained")
    axes = figure.subplots()
    for curve, shade, style in lines:
        points = sorted(curve.items())
        marker = "." if len(points) < 4 else ""
        axes.plot(*zip(*points), color=shade, linestyle=style, linewidth=1.3, marker=marker)
    if logarithmic and any(value > 0 for curve, _, _ in lines for value in curve.values()):
        axes.set_yscale("log")
    axes.set_xlabel("iteration")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
