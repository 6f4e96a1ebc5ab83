"""Reasons to stop or to snapshot, which all ranks act on after the same iteration."""

from collections.abc import Iterator
from typing import NamedTuple

from ....runtime.errors import InputError
from ....runtime.signals import SIGNALS
from ..group import Group
from ..module import Blobs


class Agreed(NamedTuple):
    stop: int  # the signal, or 0
    snapshot: bool
    failure: Exception | None


class Requests:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._stop, self._wants_snapshot = 0, False
        self._failure: Exception | None = None

    @property
    def ends_run(self) -> bool:
        """On this rank."""
        return bool(self._stop or self._failure)

    def ask_to_stop(self, signal: int) -> None:
        self._stop = signal

    def ask_for_snapshot(self) -> None:
        self._wants_snapshot = True

    def until_failure(self, batches: Iterator[Blobs]) -> Iterator[Blobs]:
        """A rank that cannot read its images must stay until rank 0 has saved the work so far.
        If it left, a launcher would kill the others."""
        try:
            yield from batches
        except (InputError, OSError) as error:
            self._failure = error

    def agree(self) -> Agreed:
        """What any rank was asked. A request for a snapshot is then spent."""
        snapshot = self._wants_snapshot
        if snapshot:  # and only then, or one that arrives just now would be lost
            self._wants_snapshot = False
        stops = [self._stop == number for number in SIGNALS]
        snapshots, failures, *counts = self._group.totals([snapshot, bool(self._failure), *stops])
        stop = next((number for number, count in zip(SIGNALS, counts) if count), 0)
        return Agreed(stop, snapshots > 0, self._common_failure() if failures else None)

    def _common_failure(self) -> Exception:
        causes = self._group.gather_text(str(self._failure or ""))
        rank = next(rank for rank, cause in enumerate(causes) if cause)
        return self._failure or InputError(f"rank {rank} says: {causes[rank]}")
