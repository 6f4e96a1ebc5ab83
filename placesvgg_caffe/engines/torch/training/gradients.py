"""One update's gradients, summed over its passes and over the ranks."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from ..fast.factors import multiply_out
from ..group import Group

_BUCKET = 1 << 22  # the fewest values that ranks exchange at once


class Gradients:
    """They lie in one buffer. In an update's last pass, each bucket of it is on its way to the
    other ranks while the layers below are still going backwards."""

    def __init__(self, leaves: Sequence[Tensor], device: torch.device, group: Group) -> None:
        self._leaves, self._group = list(leaves), group
        sizes = [leaf.numel() for leaf in leaves]
        self._starts = [0, *accumulate(sizes)]
        self.buffer = torch.zeros(sum(sizes), device=device)
        self.sums = [part.view(leaf.shape) for part, leaf in zip(self.buffer.split(sizes), leaves)]
        self._buckets = self._from_the_top() if group.size > 1 else []
        self._places = {leaf: index for index, leaf in enumerate(leaves)}
        self._factors: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        self._is_last = False
        self._awaited: set[int] = set()
        self._unsent: deque[range] = deque()
        self._exchanges: list[Callable[[], None]] = []

    def _from_the_top(self) -> list[range]:
        """The leaves of each bucket. All ranks must send them in one order."""
        buckets, stop = [], len(self._leaves)
        for start in reversed(range(stop)):
            if start == 0 or self._starts[stop] - self._starts[start] >= _BUCKET:
                buckets.append(range(start, stop))
                stop = start
        return buckets

    def accumulate(self, loss: Tensor, first: bool, last: bool) -> None:
        """Add the gradient of `loss`, or start from it."""
        if first:
            self._factors.clear()
        self._is_last = last
        self._awaited = set(range(len(self._leaves)))
        self._unsent = deque(self._buckets if last else ())
        hooks = [
            leaf.register_post_accumulate_grad_hook(partial(self._take, first, index))
            for index, leaf in enumerate(self._leaves)
        ]
        if loss.requires_grad:
            loss.backward(inputs=self._leaves)
        for hook in hooks:
            hook.remove()
        for index in sorted(self._awaited):
            self._take(first, index, self._leaves[index])

    def take_factors(self, leaf: Tensor, left: Tensor, right: Tensor) -> None:
        """In place of the gradient `left.T @ right`."""
        index = self._places[leaf]
        self._factors[index].append((left, right))
        if self._is_last:
            multiply_out(self._factors.pop(index), self.sums[index])
        self._arrived(index)

    def _take(self, first: bool, index: int, leaf: Tensor) -> None:
        if index not in self._awaited:  # it came as factors
            return
        gradient, leaf.grad = leaf.grad, None  # the layers below can use its memory
        if gradient is None:  # no loss reaches it, but it still decays
            self.sums[index].zero_()
        elif first:
            self.sums[index].copy_(gradient)
        else:
            self.sums[index].add_(gradient)
        self._arrived(index)

    def _arrived(self, index: int) -> None:
        self._awaited.remove(index)
        while self._unsent and self._awaited.isdisjoint(self._unsent[0]):
            bucket = self._unsent.popleft()
            values = self.buffer[self._starts[bucket.start] : self._starts[bucket.stop]]
            self._exchanges.append(self._group.start_adding(values))

    def finish(self) -> None:
        """After this, the sums are those of all ranks."""
        while self._exchanges:
            self._exchanges.pop(0)()
