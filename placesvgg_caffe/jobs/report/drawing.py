"""A chart as SVG. Names stay out of the drawing, in a legend that the browser sets as text."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from ...formats.log import Curve

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
_DASHES = ((), (4, 2), (1, 1.5), (5, 1.5, 1, 1.5))
_MOST_DOTS = 40
_UNLIKE = 10  # times as long as another curve, which would then be a speck


class Stroke(NamedTuple):
    colour: str
    dashes: tuple[float, ...] = ()
    width: float = 1.7


class Line(NamedTuple):
    name: str  # for the legend
    curve: Curve
    stroke: Stroke
    has_dots: bool = False


def stroke(index: int) -> Stroke:
    lap, place = divmod(index, len(_COLOURS))
    return Stroke(_COLOURS[place], _DASHES[lap % len(_DASHES)])


def chart(
    title: str, lines: Sequence[Line], ceiling: float | None = None, is_logarithmic: bool = False
) -> dict[str, Any] | None:
    """None if there is nothing to draw."""
    lines = [line for line in lines if line.curve]
    if not lines:
        return None
    figure = Figure((4.2, 2.8), layout="constrained")
    axes = figure.subplots()
    for line in lines:
        _plot(axes, line, ceiling)
    if is_logarithmic and any(value > 0 for line in lines for value in line.curve.values()):
        axes.set_yscale("log")
    _label_iterations(axes, [max(line.curve) for line in lines])
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return {
        "title": title,
        "ceiling": ceiling,
        "legend": [line for line in lines if line.name],
        "image": "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode(),
    }


def _plot(axes: Axes, line: Line, ceiling: float | None) -> None:
    iterations, values = zip(*sorted(line.curve.items()))
    colour, dashes, width = line.stroke
    has_dots = len(values) <= (_MOST_DOTS if line.has_dots else 3)
    axes.plot(
        iterations,
        [min(value, ceiling) for value in values] if ceiling else values,
        color=colour,
        linestyle=(0, dashes) if dashes else "-",
        linewidth=width,
        marker="." if has_dots else "",
    )


def _label_iterations(axes: Axes, ends: list[int]) -> None:
    shortest = min(filter(None, ends), default=0)
    if max(ends) > _UNLIKE * shortest:
        axes.set_xscale("symlog", linthresh=10 ** (len(str(shortest)) - 1))
        axes.set_xlim(left=0)
        axes.set_xlabel("iteration, logarithmic")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.set_xlabel("iteration")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
