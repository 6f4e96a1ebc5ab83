"""Large fully connected layers, whose weights' gradients are handed over as two factors.

The factors are small, so an update's passes can keep them and share one product. That goes
into the sum, so no pass makes a gradient of the weights' size.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers.weighted import InnerProduct
from ..module import Step

# It is given the weight, and two matrices such that the gradient is `left.T @ right`.
TakeFactors = Callable[[Tensor, Tensor, Tensor], None]

_LARGE = 1 << 22  # weights
_CPU_PIECE = 1 << 21  # values of a rounded product, so that they stay in the cache


def factored(steps: Sequence[Step], take: TakeFactors) -> Iterator[Step]:
    uses = Counter(param.key for layer, _ in steps for param in layer.params)
    for layer, module in steps:
        if isinstance(module, InnerProduct) and module.axis == 1 and not module.is_transposed:
            is_large = module.weight.numel() >= _LARGE
            if is_large and module.weight.requires_grad and uses[layer.params[0].key] == 1:
                module = _Factored(module, take)
        yield Step(layer, module)


class _Factored(nn.Module):
    may_be_overwritten = True

    def __init__(self, plain: InnerProduct, take: TakeFactors) -> None:
        super().__init__()
        self.weight, self.bias = plain.weight, plain.bias
        self._take = partial(take, plain.weight)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(1).to(self.weight.dtype)
        return _Product.apply(rows, self.weight, self.bias, self._take)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, take: Callable[..., None]
    ) -> Tensor:
        context.save_for_backward(x, weight)
        context.take = take
        return functional.linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        needs_x, _, needs_bias, _ = context.needs_input_grad
        context.take(dy, x.detach())
        return dy @ weight if needs_x else None, None, dy.sum(0) if needs_bias else None, None


def multiply_out(factors: Sequence[tuple[Tensor, Tensor]], out: Tensor) -> None:
    """Writes the sum of the products into `out`."""
    left, right = (torch.cat(side) for side in zip(*factors))
    if left.dtype == out.dtype:
        torch.mm(left.T, right, out=out)
        return
    rows = len(out) if out.is_cuda else max(1, _CPU_PIECE // out.shape[1])
    for part, lefts in zip(out.split(rows), left.T.split(rows)):
        part.copy_(lefts @ right)
