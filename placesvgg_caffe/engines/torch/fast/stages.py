"""A net in stages, each of which takes as many crops at once as suits the size of its blobs.

Early layers have large blobs, which stay in the cache only for few crops. Late ones have large
weights, which are worth reading only for many.
"""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from ..module import Net, Step


class Stages:
    def __init__(self, steps: Sequence[Step], given: str, wanted: str, budget: int) -> None:
        """From the blob `given` to `wanted`. `budget` is the values in one pass's largest blob."""
        sizes = [max(prod(shape[1:]) for shape in layer.outputs) for layer, _ in steps]
        self._stages: list[tuple[Net, str, str, int]] = []
        start = 0
        for stop in range(1, len(steps) + 1):
            largest = max(sizes[start:stop])
            is_last = stop == len(steps)
            # The blob that is handed on counts too, because it is kept for all the crops.
            if not (is_last or 2 * max(sizes[stop - 1 :]) <= largest):
                continue
            if top := wanted if is_last else _only_link(steps, stop):
                most = max(1, budget // largest)
                self._stages.append((Net(steps[start:stop], keep=[top]), given, top, most))
                given, start = top, stop

    def __call__(self, x: Tensor) -> Tensor:
        for net, given, top, most in self._stages:
            parts = [net({given: part})[0][top] for part in x.tensor_split(-(-len(x) // most))]
            x = torch.cat(parts) if len(parts) > 1 else parts[0]
        return x


def _only_link(steps: Sequence[Step], start: int) -> str | None:
    """The blob that the steps from `start` on need of earlier ones, if there is only one."""
    needed: set[str] = set()
    for layer, _ in reversed(steps[start:]):
        needed = needed - set(layer.tops) | set(layer.bottoms)
    return needed.pop() if len(needed) == 1 else None
