"""Caffe's pooling, whose last window may hang over the edge."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ....formats.schema import choice
from ....net.graph import Layer
from ....net.shapes import Shape
from ....net.window import Window, pyramid_windows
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


class _Pool(nn.Module):
    def __init__(self, window: Window, size: Shape, takes_max: bool) -> None:
        super().__init__()
        self.kernel, self.stride, self.pad = window.kernel, window.stride, window.pad
        geometry = zip(size, self.kernel, self.stride, self.pad, window.output)
        self.down, self.across = (_Axis(*numbers) for numbers in geometry)
        self.takes_max = takes_max
        self.rounds_up = self.takes_max and not self._suits_torch(rounds_up=False)
        self.needs_padding = not self._suits_torch(self.rounds_up)

    @property
    def margins(self) -> tuple[int, ...]:
        return (self.across.pad, self.across.overhang, self.down.pad, self.down.overhang)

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
        margins = self.margins
        if self.takes_max:
            padded = functional.pad(x, margins, value=torch.finfo(x.dtype).min)
            return functional.max_pool2d(padded, self.kernel, self.stride)
        means = functional.avg_pool2d(functional.pad(x, margins), self.kernel, self.stride)
        shares = torch.outer(self.down.shares(x.device), self.across.shares(x.device))
        return means / shares.to(x.dtype)


class Pooling(LayerModule):
    def read(self, layer: Layer) -> None:
        assert layer.window
        self.pool = _Pool(layer.window, layer.inputs[0][2:], layer.traits.pools == "max")
        self.is_stochastic = layer.traits.pools == "stochastic"
        self.is_global = layer.settings.global_pooling and not self.is_stochastic

    def forward(self, x: Tensor) -> Tensor:
        if self.is_global:  # of an image of any size
            pool = functional.max_pool2d if self.pool.takes_max else functional.avg_pool2d
            return pool(x, x.shape[2:])
        if not self.is_stochastic:
            return self.pool(x)
        if self.training:
            return self._drawn(x)
        total, squares = self.pool(x), self.pool(x * x)
        return torch.where(total > 0, squares / total, 0)

    def _drawn(self, x: Tensor) -> Tensor:
        """One value of each window, with a probability in proportion to its size."""
        windows = functional.pad(x, self.pool.margins)
        for axis, kernel, stride in zip((2, 3), self.pool.kernel, self.pool.stride):
            windows = windows.unfold(axis, kernel, stride)
        windows = windows.flatten(4)
        sums = windows.detach().float().cumsum(4)
        threshold = torch.rand(sums.shape[:4], device=x.device)[..., None] * sums[..., -1:]
        chosen = (sums >= threshold).float().argmax(4, keepdim=True)
        return windows.gather(4, chosen).squeeze(4)


class SPP(LayerModule):
    def read(self, layer: Layer) -> None:
        size, takes_max = layer.inputs[0][2:], choice(layer.settings, "pool") == "MAX"
        windows = pyramid_windows(layer.settings.pyramid_height, size)
        self.levels = nn.ModuleList(_Pool(window, size, takes_max) for window in windows)

    def forward(self, x: Tensor) -> Tensor:
        if len(self.levels) == 1:
            return self.levels[0](x)
        return torch.cat([level(x).flatten(1) for level in self.levels], 1)


MODULES = [Pooling, SPP]
