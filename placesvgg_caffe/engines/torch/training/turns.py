"""Which batches a process computes.

An update averages `iter_size` batches from each of `replicas` devices. Batches are numbered in
the order that the fork's ranks read them, and the processes share the devices out, so the number
of processes does not change the result.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Turns:
    replicas: int
    mine: range  # the devices that this process stands for

    def batches(self, rounds: Iterable[int]) -> Iterator[int]:
        for turn in rounds:
            for replica in self.mine:
                yield turn * self.replicas + replica
