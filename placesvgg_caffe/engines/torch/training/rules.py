"""Caffe's update rules, and Muon."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import sqrt
from typing import TYPE_CHECKING

from ....formats.schema import Message

if TYPE_CHECKING:  # `check` reads the table without PyTorch
    from .fused import Many

# Caffe's, in float32. Stored fingerprints depend on the schema's not having them.
_DEFAULTS = {"delta": 1e-8, "momentum2": 0.9990000128746033, "rms_decay": 0.9900000095367432}


@dataclass(frozen=True)
class Update:
    """One update of some parameters that have the same multipliers."""

    solver: Message
    number: int  # from 1
    rate: float  # times their lr_mult
    decay_mult: float
    share: float  # that turns the sum of the gradients into their mean
    values: "Many"
    summed: "Many"  # the gradients, which a rule may overwrite
    history: "Many"
    second_history: "Many"  # empty unless the rule keeps two
    is_rounded: bool  # whether their layers compute in bfloat16

    def setting(self, name: str) -> float:
        return getattr(self.solver, name) if self.solver.HasField(name) else _DEFAULTS[name]

    def gradient(self, times: float) -> "Many":
        """The mean gradient with the weight decay. It can be taken once."""
        self.summed.scale(times * self.share)
        if decay := times * self.solver.weight_decay * self.decay_mult:
            is_l1 = self.solver.regularization_type == "L1"
            self.summed.add(self.values.signs() if is_l1 else self.values, times=decay)
        return self.summed


def _sgd(update: Update) -> "Many":
    """The rate is multiplied into the history, which is not PyTorch's way."""
    step = update.gradient(times=update.rate)
    step.add(update.history, times=update.solver.momentum)
    update.history.assign(step)
    return step


def _nesterov(update: Update) -> "Many":
    step = update.gradient(times=update.rate)
    update.history.assign(step.plus(update.history, times=update.solver.momentum))
    step.add(update.history, times=update.solver.momentum)
    return step


def _average_squares(average: "Many", values: "Many", retention: float) -> None:
    average.scale(retention)
    average.add_squares(values, times=1 - retention)


def _over_root(step: "Many", squares: "Many", update: Update, rate: float) -> "Many":
    divisor = squares.root()
    divisor.shift(update.setting("delta"))
    step.divide(divisor)
    step.scale(rate)
    return step


def _adagrad(update: Update) -> "Many":
    gradient = update.gradient(times=1)
    update.history.add_squares(gradient, times=1)
    return _over_root(gradient, update.history, update, update.rate)


def _rmsprop(update: Update) -> "Many":
    gradient = update.gradient(times=1)
    _average_squares(update.history, gradient, update.setting("rms_decay"))
    return _over_root(gradient, update.history, update, update.rate)


def _adam(update: Update) -> "Many":
    """Unlike PyTorch, Caffe adds delta before it corrects the bias."""
    gradient, means, squares = update.gradient(times=1), update.history, update.second_history
    first, second = update.solver.momentum, update.setting("momentum2")
    means.scale(first)
    means.add(gradient, times=1 - first)
    _average_squares(squares, gradient, second)
    correction = sqrt(1 - second**update.number) / (1 - first**update.number)
    return _over_root(means.copy(), squares, update, update.rate * correction)


def _adadelta(update: Update) -> "Many":
    step, retention = update.gradient(times=1), update.solver.momentum
    _average_squares(update.history, step, retention)
    ratio, divisor = update.second_history.copy(), update.history.copy()
    ratio.shift(update.setting("delta"))
    divisor.shift(update.setting("delta"))
    ratio.divide(divisor)
    step.multiply(ratio.root())
    _average_squares(update.second_history, step, retention)
    step.scale(update.rate)
    return step


def _muon(update: Update) -> "Many":
    """Nesterov's direction with all its singular values brought near 1. The decay stays apart from
    it, and the rate is not in the history."""
    solver, direction = update.solver, update.summed
    direction.scale(update.share)
    update.history.scale(solver.momentum)
    update.history.add(direction)
    direction.add(update.history, times=solver.momentum)
    direction.orthogonalise(update.is_rounded)
    direction.add(update.values, times=solver.muon_weight_decay * update.decay_mult)
    direction.scale(update.rate * solver.muon_lr_mult)
    return direction


@dataclass(frozen=True)
class Rule:
    step: Callable[[Update], "Many"]  # brings the history up to date; returns what to subtract
    histories: int = 1  # a solver state has all parameters' first ones, then their second ones
    takes_momentum: bool = True
    fractions: tuple[str, ...] = ()  # the settings that must lie in [0, 1)
    # In place of `step`, for the weights of all but the last layer. It gets them whole.
    matrix_step: Callable[[Update], "Many"] | None = None

    def problems(self, solver: Message) -> Iterator[str]:
        if solver.momentum and not self.takes_momentum:
            yield "takes no momentum"
        for name in ("muon_lr_mult", "muon_weight_decay"):
            if solver.HasField(name) and not self.matrix_step:
                yield f"takes no {name}. Delete that line"
        for name in self.fractions:
            if not 0 <= getattr(solver, name) < 1:
                yield f"needs a {name} from 0 to below 1"


# By the solver's type.
RULES = {
    "SGD": Rule(_sgd),
    "NESTEROV": Rule(_nesterov),
    "ADAGRAD": Rule(_adagrad, takes_momentum=False),
    "RMSPROP": Rule(_rmsprop, takes_momentum=False, fractions=("rms_decay",)),
    "ADAM": Rule(_adam, histories=2, fractions=("momentum", "momentum2")),
    "ADADELTA": Rule(_adadelta, histories=2, fractions=("momentum",)),
    "MUON": Rule(_nesterov, fractions=("momentum",), matrix_step=_muon),
}
