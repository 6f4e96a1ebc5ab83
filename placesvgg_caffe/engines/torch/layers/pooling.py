"""Caffe's pooling, whose last window may hang over the edge."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ....net.graph import Layer
from .base import LayerModule


class _Axis(NamedTuple):
    length: int
    kernel: int
    stride: int
    pad: int
    windows: int

    @property
    def overhang(self) -> int:
        """How far the last window reaches beyond the image."""
        return (self.windows - 1) * self.stride + self.kernel - self.pad - self.length

    def suits_torch(self, rounds_up: bool) -> bool:
        spare = self.length + 2 * self.pad - self.kernel
        rounding = self.stride - 1 if rounds_up else 0
        has_as_many = (spare + rounding) // self.stride + 1 == self.windows
        ends_empty = (self.windows - 1) * self.stride >= self.length + self.pad
        return has_as_many and not ends_empty and 2 * self.pad <= self.kernel

    def shares(self, device: torch.device) -> Tensor:
        """The part of each window that counts. Padding does; what hangs over it does not."""
        starts = self.stride * torch.arange(self.windows, device=device)
        return (self.length + 2 * self.pad - starts).clamp(max=self.kernel) / self.kernel


class Pooling(LayerModule):
    def read(self, layer: Layer) -> None:
        window = layer.window
        assert window
        self.kernel, self.stride, self.pad = window.kernel, window.stride, window.pad
        geometry = zip(layer.inputs[0][2:], self.kernel, self.stride, self.pad, window.output)
        self.down, self.across = (_Axis(*numbers) for numbers in geometry)
        self.takes_max = layer.traits.pools == "max"
        self.rounds_up = self.takes_max and not self._suits_torch(rounds_up=False)
        self.needs_padding = not self._suits_torch(self.rounds_up)

    def _suits_torch(self, rounds_up: bool) -> bool:
        return self.down.suits_torch(rounds_up) and self.across.suits_torch(rounds_up)

    def forward(self, x: Tensor) -> Tensor:
        if self.needs_padding:
            return self._pool_padded(x)
        if self.takes_max:
            return functional.max_pool2d(
                x, self.kernel, self.stride, self.pad, ceil_mode=self.rounds_up
            )
        return functional.avg_pool2d(x, self.kernel, self.stride, self.pad)

    def _pool_padded(self, x: Tensor) -> Tensor:
        margins = (self.across.pad, self.across.overhang, self.down.pad, self.down.overhang)
        if self.takes_max:
            padded = functional.pad(x, margins, value=torch.finfo(x.dtype).min)
            return functional.max_pool2d(padded, self.kernel, self.stride)
        means = functional.avg_pool2d(functional.pad(x, margins), self.kernel, self.stride)
        shares = torch.outer(self.down.shares(x.device), self.across.shares(x.device))
        return means / shares.to(x.dtype)


MODULES = [Pooling]
