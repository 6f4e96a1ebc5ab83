"""Arithmetic on many tensors at once. On a GPU, each operation is one kernel for all of them."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Many:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = list(tensors)

    def copy(self) -> "Many":
        return Many(torch._foreach_mul(self.tensors, 1))

    def plus(self, other: "Many", times: float) -> "Many":
        return Many(torch._foreach_add(self.tensors, other.tensors, alpha=times))

    def signs(self) -> "Many":
        return Many(torch._foreach_sign(self.tensors))

    def root(self) -> "Many":
        return Many(torch._foreach_sqrt(self.tensors))

    def norms(self) -> list[Tensor]:
        return list(torch._foreach_norm(self.tensors))

    # In place.

    def add(self, other: "Many", times: float = 1) -> None:
        torch._foreach_add_(self.tensors, other.tensors, alpha=times)

    def add_squares(self, other: "Many", times: float) -> None:
        torch._foreach_addcmul_(self.tensors, other.tensors, other.tensors, value=times)

    def shift(self, amount: float) -> None:
        torch._foreach_add_(self.tensors, amount)

    def multiply(self, other: "Many") -> None:
        torch._foreach_mul_(self.tensors, other.tensors)

    def divide(self, other: "Many") -> None:
        torch._foreach_div_(self.tensors, other.tensors)

    def scale(self, factor: float) -> None:
        torch._foreach_mul_(self.tensors, factor)

    def assign(self, other: "Many") -> None:
        torch._foreach_copy_(self.tensors, other.tensors)
