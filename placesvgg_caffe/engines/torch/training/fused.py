"""Arithmetic on many tensors at once. On a GPU, each operation is one kernel for all of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Of the odd quintic that each Newton-Schulz step applies to the singular values (Jordan et al.).
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
_NEWTON_SCHULZ_STEPS = 5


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

    def orthogonalise(self, rounded: bool) -> None:
        """They must be matrices of one shape. A tall one is scaled up, so that its rows have a
        length near 1 too."""
        x = torch.stack(self.tensors).to(torch.bfloat16 if rounded else torch.float32)
        _, rows, columns = x.shape
        x = x.mT if rows > columns else x
        x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
        for _ in range(_NEWTON_SCHULZ_STEPS):
            gram = x @ x.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
            x = torch.baddbmm(x, polynomial, x, beta=_LINEAR)
        x = x.mT * (rows / columns) ** 0.5 if rows > columns else x
        self.assign(Many(x.unbind()))
