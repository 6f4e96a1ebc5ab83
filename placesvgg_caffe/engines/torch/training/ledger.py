"""Each iteration's loss. It stays on the device until the host has to wait anyway."""

import math
from collections import deque

import torch
from torch import Tensor

from ....data.run_inputs import RunInputs
from ....formats.log import solver_log
from ....runtime.errors import InputError
from ..group import Group
from .lookout import Lookout


class Ledger:
    def __init__(self, run: RunInputs, group: Group) -> None:
        self._group = group
        self.lookout = Lookout(run.train.graph, run.snapshot)
        self._unread: list[Tensor] = []
        self._next_iteration = run.first_iteration
        self._recent: deque[float] = deque(maxlen=run.solver.spec.average_loss)

    def note(self, loss: Tensor) -> None:
        """This rank's share of the next iteration's loss."""
        self._unread.append(loss)

    def settle(self, alone: bool = False) -> None:
        """Read the losses so far, and stop if they have diverged. `alone` is for a rank that can
        no longer count on the others."""
        if not self._unread:
            return
        shares = torch.stack(self._unread).tolist()
        self._unread.clear()
        for loss in shares if alone else self._group.totals(shares):
            self._recent.append(loss)
            self.lookout.saw(loss)
            if not math.isfinite(loss):
                solver_log.info(f"Iteration {self._next_iteration}, loss = {loss:g}")
                raise self.diverged(self._next_iteration, "the loss is not finite")
            self._next_iteration += 1

    def note_closing(self, share: float) -> None:
        """The loss after the last update, which is only shown."""
        self._recent.extend(self._group.totals([share]))

    def smoothed(self) -> float:
        return sum(self._recent) / len(self._recent)

    def diverged(self, iteration: int, sign: str) -> InputError:
        good = self.lookout.last_good
        kept = f"The last good snapshot is {good}" if good else "There is no good snapshot"
        return InputError(
            f"training diverged at iteration {iteration}: {sign}. {kept}. "
            "Lower base_lr or set clip_gradients"
        )
