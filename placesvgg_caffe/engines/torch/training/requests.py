"""Signals to stop or to snapshot, which all ranks honour after the same iteration."""

from typing import NamedTuple

from ....runtime.signals import SIGNALS
from ..group import Group


class Agreed(NamedTuple):
    stop: int  # the signal, or 0
    snapshot: bool


class Requests:
    def __init__(self, group: Group) -> None:
        self._group = group
        self.stop, self._wants_snapshot = 0, False

    def ask_to_stop(self, signal: int) -> None:
        self.stop = signal

    def ask_for_snapshot(self) -> None:
        self._wants_snapshot = True

    def agree(self) -> Agreed:
        """What any rank was asked. A request for a snapshot is then spent."""
        snapshot = self._wants_snapshot
        if snapshot:  # and only then, or one that arrives just now would be lost
            self._wants_snapshot = False
        stops = [self.stop == number for number in SIGNALS]
        snapshots, *counts = self._group.totals([snapshot, *stops])
        stop = next((number for number, count in zip(SIGNALS, counts) if count), 0)
        return Agreed(stop, snapshots > 0)
