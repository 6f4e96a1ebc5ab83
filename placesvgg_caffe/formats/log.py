"""Training logs in Caffe's format: writing ours, and reading anyone's."""

import logging
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..runtime.errors import InputError
from ..runtime.files import MIB, read_text

# Everything that belongs in a Caffe log goes through this logger, from either engine.
solver_log = logging.getLogger("placesvgg_caffe.solver")
solver_log.setLevel(logging.INFO)
solver_log.propagate = False
solver_log.addHandler(logging.NullHandler())

FINISHED = "Optimization Done."
STOPPED = "Optimization stopped early."
LOSS_CEILING = 87.3365  # -log(FLT_MIN), the most that one sample can cost

_NUMBER = r"([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))"
ITERATION = re.compile(
    rf"\] Iteration (\d+)(?: \(.*\))?, (?:(loss|lr) = {_NUMBER}|Testing net \(#(\d+))"
)
_OUTPUT = re.compile(rf"Test net output #\d+: (\S+) = {_NUMBER}")
_START = re.compile(r"\] (?:Finetuning|Weights) from (?:.*[/\\])?(.+)")
_CLASSES = re.compile(r"num_output: (\d+)|Classes: (\d+)")


class CaffeFormatter(logging.Formatter):
    """Adds the prefix that Caffe's log parsers need. Lines relayed from Caffe have it already."""

    def format(self, record: logging.LogRecord) -> str:
        if getattr(record, "relayed", False):
            return record.getMessage()
        stamp = time.strftime("%m%d %H:%M:%S", time.localtime(record.created))
        prefix = (
            f"{record.levelname[0]}{stamp}.{int(record.created % 1 * 1e6):06d} "
            f"{record.process:5d} {record.filename}:{record.lineno}] "
        )
        return "\n".join(prefix + line for line in record.getMessage().splitlines())


def output_lines(
    outputs: Mapping[str, Iterable[float]], loss_weights: Mapping[str, float]
) -> Iterator[str]:
    """One 'blob = value' line for each value of a net's outputs."""
    for name, values in outputs.items():
        weight = loss_weights.get(name)
        for value in values:
            weighted = f" (* {weight:g} = {weight * value:g} loss)" if weight else ""
            yield f"{name} = {value:g}{weighted}"


Curve = dict[int, float]  # by iteration


@dataclass
class Curves:
    loss: Curve = field(default_factory=dict)
    rate: Curve = field(default_factory=dict)
    tests: dict[str, Curve] = field(default_factory=dict)
    classes: int | None = None
    start: str | None = None  # the name of the file that its first weights came from

    def by_name(self) -> dict[str, Curve]:
        tests = {f"validation {name}": curve for name, curve in self.tests.items()}
        return {"loss": self.loss, "rate": self.rate} | tests

    def end_at(self, iteration: int) -> None:
        for curve in (self.loss, self.rate, *self.tests.values()):
            for later in [other for other in curve if other > iteration]:
                del curve[later]

    def diagnosis(self) -> str | None:
        """What went wrong, if the loss ends in one of the ways that a failed run does."""
        values = [self.loss[iteration] for iteration in sorted(self.loss)]
        tail = values[-max(3, len(values) // 4) :]
        if bad := [i for i, value in self.loss.items() if not math.isfinite(value)]:
            return (
                f"The loss is NaN or infinite from iteration {min(bad)}: training diverged. "
                "Lower base_lr or set clip_gradients, and check the input's scale."
            )
        if values and abs(values[-1] - LOSS_CEILING) < 1e-3:
            return (
                f"The loss is stuck at {LOSS_CEILING}, Caffe's ceiling: training diverged, or "
                "labels lie outside the net's outputs. Lower base_lr and run 'placesvgg check'."
            )
        if len(tail) >= 3 and self.classes and self.classes > 1:
            chance = math.log(self.classes)
            if all(abs(value / chance - 1) < 0.02 for value in tail):
                return (
                    f"The loss is stuck at ln({self.classes}) = {chance:.4f}: the net is guessing. "
                    "Its signal probably dies on the way up; use msra fillers, or start from a "
                    "shallower net with 'placesvgg transplant'."
                )
        return None


def snapshot_line(identity: str) -> str:
    """Ties a log to the weights that it led to."""
    return f"The weights of this snapshot are known as {identity}"


def _up_to(lines: list[str], sign: str) -> list[str]:
    """The lines up to the end of the last training that logged this sign."""
    marks = [index for index, line in enumerate(lines) if line.endswith(sign)]
    if not marks:
        return []
    restarts = (index for index in range(marks[-1], len(lines)) if "] Solving " in lines[index])
    return lines[: next(restarts, None)]


def read_log(path: Path, until: str | None = None) -> Curves:
    """The curves in our log, BVLC Caffe's or the fork's. A restart replaces what it redoes, unless
    it comes after a line that ends in `until`."""
    lines = read_text(path, "log", 2048 * MIB).splitlines()
    curves = Curves()
    iteration, net, restarting, start = 0, "0", False, None
    for line in _up_to(lines, until) if until else lines:
        if found := ITERATION.search(line):
            iteration, net = int(found[1]), found[4] or net
            if restarting:
                curves.end_at(iteration - 1)
                curves.start = curves.start if iteration else start
            restarting, start = False, None
            if found[2]:
                (curves.loss if found[2] == "loss" else curves.rate)[iteration] = float(found[3])
        elif found := _OUTPUT.search(line):
            name = found[1] if net == "0" else f"{found[1]} (net {net})"
            curves.tests.setdefault(name, {})[iteration] = float(found[2])
        elif found := _CLASSES.search(line):
            curves.classes = int(found[1] or found[2])
        elif found := _START.search(line):
            start = found[1]
        elif "] Solving " in line:
            restarting = True
    if not (curves.loss or curves.tests):
        raise InputError(f"{path} is not a Caffe training log: it has no 'Iteration N, loss' line")
    if curves.classes is None and curves.loss:
        # An untrained softmax costs ln(classes), which gives the count away.
        first = math.exp(min(curves.loss[min(curves.loss)], 12))
        curves.classes = round(first) if math.isfinite(first) else None
    return curves
