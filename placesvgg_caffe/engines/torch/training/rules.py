"""Caffe's update rules. The rate is multiplied into the history, which is not PyTorch's way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ....formats.schema import Message

if TYPE_CHECKING:  # `check` reads the table without PyTorch
    from .fused import Many


@dataclass(frozen=True)
class Update:
    """One update of some parameters that have the same multipliers."""

    solver: Message
    rate: float  # times their lr_mult
    decay_mult: float
    share: float  # that turns the sum of the gradients into their mean
    values: "Many"
    summed: "Many"  # the gradients, which a rule may overwrite
    history: "Many"

    def gradient(self, times: float) -> "Many":
        """The mean gradient with the weight decay. It can be taken once."""
        self.summed.scale(times * self.share)
        if decay := times * self.solver.weight_decay * self.decay_mult:
            is_l1 = self.solver.regularization_type == "L1"
            self.summed.add(self.values.signs() if is_l1 else self.values, times=decay)
        return self.summed


def _sgd(update: Update) -> "Many":
    step = update.gradient(times=update.rate)
    step.add(update.history, times=update.solver.momentum)
    update.history.assign(step)
    return step


def _nesterov(update: Update) -> "Many":
    step = update.gradient(times=update.rate)
    update.history.assign(step.plus(update.history, times=update.solver.momentum))
    step.add(update.history, times=update.solver.momentum)
    return step


# By the solver's type. Each brings the history up to date, and returns what to subtract.
RULES: dict[str, Callable[[Update], "Many"]] = {"SGD": _sgd, "NESTEROV": _nesterov}
