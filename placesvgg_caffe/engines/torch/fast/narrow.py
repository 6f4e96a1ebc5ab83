"""Batch normalisation of few channels, on the CPU.

PyTorch vectorises a channels-last image over its channels, and is ten times slower when they do not
fill a vector. So neighbouring pixels are taken as one, with that many times the channels.
"""

from math import gcd
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_NARROW = 16  # channels, below which it pays
_PIXELS = 8  # the most that are taken as one


def suits(x: Tensor) -> bool:
    if x.dim() != 4 or x.device.type != "cpu" or x.shape[1] >= _NARROW or x.shape[3] % 2:
        return False
    return x.is_contiguous(memory_format=torch.channels_last)


def _widened(x: Tensor) -> Tensor:
    """As rows of several pixels."""
    return x.permute(0, 2, 3, 1).reshape(-1, gcd(x.shape[3], _PIXELS) * x.shape[1])


def _like(rows: Tensor, x: Tensor) -> Tensor:
    return rows.view(x.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)


def _mapped(rows: Tensor, factor: Tensor, shift: Tensor) -> Tensor:
    """Each channel times its factor plus its shift, in one pass and in float32."""
    copies, zeros = rows.shape[1] // len(factor), factor.new_zeros(rows.shape[1])
    # Its variance and its eps add up to one.
    halves = zeros + 0.5
    return functional.batch_norm(
        rows, zeros, halves, factor.repeat(copies), shift.repeat(copies), eps=0.5
    )


def statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance."""
    rows = _widened(x.detach())
    running = torch.zeros(2, rows.shape[1])  # which make the results float32
    parts = torch.batch_norm_update_stats(rows, running[0], running[1], 1.0)
    means, variances = (part.view(-1, x.shape[1]) for part in parts)
    return means.mean(0), variances.mean(0) + means.var(0, correction=0)


class Normalise(torch.autograd.Function):
    """By the batch's own `statistics`, through which the gradient flows too."""

    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        variance: Tensor,
        eps: float,
    ) -> Tensor:
        context.save_for_backward(x, weight, mean, variance)
        context.eps = eps
        factor = weight * (variance + eps).rsqrt()
        y = _like(_mapped(_widened(x), factor, bias - mean * factor), x)
        return y.detach()  # or it is a view, which a ReLU may not overwrite

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, variance = context.saved_tensors
        rows, channels, count = _widened(x), len(mean), x.numel() // len(mean)
        fixed = (tensor.repeat(rows.shape[1] // channels) for tensor in (weight, mean, variance))
        # First as if the statistics were constants, and then what flows through them.
        dx, *sums = torch.ops.aten.native_batch_norm_backward(
            _widened(dy), rows, *fixed, None, None, False, context.eps, [True] * 3
        )
        d_weight, d_bias = (part.view(-1, channels).sum(0) for part in sums)
        inverse = (variance + context.eps).rsqrt()
        slope = -weight * inverse.square() * d_weight / count
        dx += _mapped(rows, slope, -weight * inverse * d_bias / count - slope * mean)
        return _like(dx, x), d_weight, d_bias, None, None, None
