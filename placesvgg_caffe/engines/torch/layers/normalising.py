"""Layers that normalise each image by itself, and the Scale and Bias that follow a BatchNorm."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from ....formats.schema import choice
from ....net.graph import Layer
from ....net.layers.normalising import unit_length_of
from ....net.shapes import axis_of
from .base import LayerModule


class LRN(LayerModule):
    def read(self, layer: Layer) -> None:
        settings = layer.settings
        self.size, self.k = settings.local_size, settings.k
        self.alpha, self.beta = settings.alpha, settings.beta
        self.is_within_channel = choice(settings, "norm_region") == "WITHIN_CHANNEL"

    def forward(self, given: Tensor) -> Tensor:
        x, half = given.float(), self.size // 2
        if self.is_within_channel:
            squares = functional.pad(x * x, (half, half, half, half))
            base = 1 + self.alpha * functional.avg_pool2d(squares, self.size, 1)
        else:
            squares = functional.pad(x * x, (0, 0, 0, 0, half, half))
            neighbours = [squares[:, first : first + x.shape[1]] for first in range(self.size)]
            base = self.k + self.alpha / self.size * reduce(torch.add, neighbours)
        factor = (-self.beta * base.log()).exp()  # quicker than a power
        return (x * factor).to(given.dtype)


class _Broadcasting(LayerModule):
    may_be_overwritten = True
    weight: Tensor
    bias: Tensor

    def read(self, layer: Layer) -> None:
        self.optional("weight", "bias")
        self.axis = axis_of(layer.settings.axis, layer.inputs[0])

    def _aligned(self, operand: Tensor, x: Tensor) -> Tensor:
        later_axes = x.dim() - self.axis - operand.dim()
        return operand.to(x.dtype).reshape((*operand.shape, *[1] * later_axes))


class Scale(_Broadcasting):
    def forward(self, x: Tensor, factor: Tensor | None = None) -> Tensor:
        y = x * self._aligned(self.weight if factor is None else factor, x)
        return y if self.bias is None else y + self._aligned(self.bias, x)


class Bias(_Broadcasting):
    def forward(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        return x + self._aligned(self.bias if shift is None else shift, x)


class MVN(LayerModule):
    def read(self, layer: Layer) -> None:
        settings = layer.settings
        self.axes = (1, 2, 3) if settings.across_channels else (2, 3)
        self.divides, self.eps = settings.normalize_variance, settings.eps

    def forward(self, given: Tensor) -> Tensor:
        x = given.float()
        centred = x - x.mean(self.axes, keepdim=True)
        if not self.divides:
            return centred.to(given.dtype)
        variance = centred.square().mean(self.axes, keepdim=True)
        divisor = variance.detach().sqrt() + self.eps
        # Caffe's gradient takes the divisor for the deviation, which keeps a flat image's finite.
        divisor = divisor + (variance - variance.detach()) / (2 * divisor)
        return (centred / divisor).to(given.dtype)


class Normalize(LayerModule):
    weight: Tensor | None

    def read(self, layer: Layer) -> None:
        self.optional("weight")
        each_pixel, self.eps = unit_length_of(layer.spec, layer.inputs[0])
        self.axes = (1,) if each_pixel else tuple(range(1, len(layer.inputs[0])))

    def forward(self, given: Tensor) -> Tensor:
        x = given.float()
        unit = x * (x.square().sum(self.axes, keepdim=True) + self.eps).rsqrt()
        if self.weight is not None:
            unit = unit * self.weight.reshape(-1, *[1] * (x.dim() - 2))
        return unit.to(given.dtype)


MODULES = [LRN, Scale, Bias, MVN, Normalize]
