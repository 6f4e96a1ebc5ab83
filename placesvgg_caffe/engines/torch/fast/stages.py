"""A net in stages, each of which takes as many crops at once as suits the size of its blobs.

Early layers have large blobs, which stay in the cache only for few crops. Late ones have large
weights, which are worth reading only for many.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import log2, prod
from typing import NamedTuple

import torch
from torch import Tensor

from ..module import Net, Step


def images_within(budget: int, each: int) -> int:
    """A power of two, so that one pass's images fill the next one's evenly. At least one."""
    return 2 ** max(0, int(log2(budget / each)))


class _Stage(NamedTuple):
    net: Net
    given: str
    top: str
    crops: int  # in one pass

    def over(self, parts: Iterable[Tensor]) -> Iterator[Tensor]:
        for batch in _in_batches(parts, self.crops):
            yield self.net({self.given: batch})[0][self.top]


class Stages:
    def __init__(self, steps: Sequence[Step], given: str, wanted: str, budget: int) -> None:
        """From the blob `given` to `wanted`. `budget` is the values in one pass's largest blob."""
        sizes = [max(prod(shape[1:]) for shape in layer.outputs) for layer, _ in steps]
        self._stages: list[_Stage] = []
        start = 0
        for stop in range(1, len(steps) + 1):
            largest = max(sizes[start:stop])
            is_last = stop == len(steps)
            # The blob that is handed on counts too, because it is kept for a whole later pass.
            if not (is_last or 2 * max(sizes[stop - 1 :]) <= largest):
                continue
            if top := wanted if is_last else _only_link(steps, stop):
                crops = images_within(budget, largest)
                self._stages.append(_Stage(Net(steps[start:stop], keep=[top]), given, top, crops))
                given, start = top, stop

    @property
    def first_pass(self) -> int:
        """The crops that it begins with."""
        return self._stages[0].crops if self._stages else 1

    def __call__(self, parts: Iterable[Tensor]) -> Tensor:
        """It takes the next part of the crops only when it needs it."""
        for stage in self._stages:
            parts = stage.over(parts)
        return _joined(list(parts))


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _in_batches(parts: Iterable[Tensor], size: int) -> Iterator[Tensor]:
    held: list[Tensor] = []
    room = size
    for part in parts:
        while len(part) >= room:
            yield _joined([*held, part[:room]])
            part, held, room = part[room:], [], size
        if len(part):
            held.append(part)
            room -= len(part)
    if held:
        yield _joined(held)


def _only_link(steps: Sequence[Step], start: int) -> str | None:
    """The blob that the steps from `start` on need of earlier ones, if there is only one."""
    needed: set[str] = set()
    for layer, _ in reversed(steps[start:]):
        needed = needed - set(layer.tops) | set(layer.bottoms)
    return needed.pop() if len(needed) == 1 else None
