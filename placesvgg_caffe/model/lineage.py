"""How a snapshot came about, in enough detail to tell whether another training would reach it."""

from dataclasses import dataclass, replace
from typing import Any

from ..net import messages
from ..net.solver import POLICIES, learning_rate

SCHEDULE = ("base_lr", "lr_policy", "gamma", "power", "stepsize", "stepvalue", "max_iter")


@dataclass(frozen=True)
class Lineage:
    setup: str  # a fingerprint of all else that changes the weights
    start: str | None  # the identity of the first weights, if they were given
    schedule: dict[str, Any]
    precision: str | None  # None accepts any
    validation: str | None = None  # the identity of the data that its log tested on
    iteration: int = 0

    def lies_on(self, plan: "Lineage") -> bool:
        """Whether training by `plan` passes through this point."""
        same_run = (self.setup, self.start) == (plan.setup, plan.start)
        in_time = self.iteration <= plan.schedule["max_iter"]
        same_precision = plan.precision in (None, self.precision)
        return same_run and in_time and same_precision and self._has_rates_of(plan)

    def _has_rates_of(self, plan: "Lineage") -> bool:
        if self.schedule == plan.schedule:
            return True
        if not {self.schedule["lr_policy"], plan.schedule["lr_policy"]} <= set(POLICIES):
            return False
        ours, theirs = messages.Solver(**self.schedule), messages.Solver(**plan.schedule)
        our_step = their_step = 0
        for iteration in range(self.iteration):
            our_rate, our_step = learning_rate(ours, iteration, our_step)
            their_rate, their_step = learning_rate(theirs, iteration, their_step)
            if our_rate != their_rate:
                return False
        return True

    def resumed_from(self, earlier: "Lineage | None", identity: str) -> "Lineage":
        """This plan, continued from a snapshot. Under other settings it starts a new line."""
        if earlier and earlier.lies_on(replace(self, start=earlier.start, precision=None)):
            precision = self.precision if self.precision == earlier.precision else "mixed"
            return replace(self, start=earlier.start, precision=precision)
        return replace(self, start=f"resumed {identity}")
