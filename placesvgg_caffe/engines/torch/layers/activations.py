"""Layers whose output has the shape of their input."""

from functools import reduce
from math import log

import torch
from torch import Tensor
from torch.nn import functional

from ....formats.schema import choice
from ....net.graph import Layer
from .base import LayerModule


class ReLU(LayerModule):
    def read(self, layer: Layer) -> None:
        self.slope = layer.settings.negative_slope

    def forward(self, x: Tensor) -> Tensor:
        return functional.leaky_relu(x, self.slope) if self.slope else x.relu()


class ReLU6(LayerModule):
    def forward(self, x: Tensor) -> Tensor:
        return functional.relu6(x)


class Clip(LayerModule):
    def read(self, layer: Layer) -> None:
        self.low, self.high = layer.settings.min, layer.settings.max

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(self.low, self.high)


class Swish(LayerModule):
    def read(self, layer: Layer) -> None:
        self.beta = layer.settings.beta

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.beta * x).sigmoid()


class Axpy(LayerModule):
    may_be_overwritten = True

    def forward(self, gates: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return torch.addcmul(y, gates.reshape(*x.shape[:2], *[1] * (x.dim() - 2)), x)


class PReLU(LayerModule):
    slopes: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return functional.prelu(x, self.slopes.to(x.dtype))


class Dropout(LayerModule):
    def read(self, layer: Layer) -> None:
        self.ratio = layer.settings.dropout_ratio

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.ratio):
            return x
        kept = torch.rand(x.shape, device=x.device) >= self.ratio
        return x * kept * (1 / (1 - self.ratio))


class Eltwise(LayerModule):
    may_be_overwritten = True

    def read(self, layer: Layer) -> None:
        self.operation = choice(layer.settings, "operation")
        self.coefficients = tuple(layer.settings.coeff)

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.operation == "PROD":
            return reduce(torch.mul, inputs)
        if self.operation == "MAX":
            # A tie between the first two goes to the second; later ones must be larger to win.
            best = torch.where(inputs[0] > inputs[1], inputs[0], inputs[1])
            for x in inputs[2:]:
                best = torch.where(x > best, x, best)
            return best
        if self.coefficients:
            inputs = tuple(factor * x for factor, x in zip(self.coefficients, inputs))
        return reduce(torch.add, inputs)


class Power(LayerModule):
    def read(self, layer: Layer) -> None:
        settings = layer.settings
        self.scale, self.shift, self.power = settings.scale, settings.shift, settings.power

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.scale + self.shift) ** self.power


class ELU(LayerModule):
    def read(self, layer: Layer) -> None:
        self.alpha = layer.settings.alpha

    def forward(self, x: Tensor) -> Tensor:
        return functional.elu(x, self.alpha)


class AbsVal(LayerModule):
    def forward(self, x: Tensor) -> Tensor:
        return x.abs()


class BNLL(LayerModule):
    def forward(self, x: Tensor) -> Tensor:
        return functional.softplus(x)


class _WithBase(LayerModule):
    def read(self, layer: Layer) -> None:
        settings = layer.settings
        self.scale, self.shift = settings.scale, settings.shift
        self.log_base = 1.0 if settings.base == -1 else log(settings.base)


class Exp(_WithBase):
    def forward(self, x: Tensor) -> Tensor:
        return ((x.float() * self.scale + self.shift) * self.log_base).exp()


class Log(_WithBase):
    def forward(self, x: Tensor) -> Tensor:
        return (x.float() * self.scale + self.shift).log() / self.log_base


class Threshold(LayerModule):
    def read(self, layer: Layer) -> None:
        self.threshold = layer.settings.threshold

    def forward(self, x: Tensor) -> Tensor:
        return (x > self.threshold).to(x.dtype)


class Sigmoid(LayerModule):
    def forward(self, x: Tensor) -> Tensor:
        return x.sigmoid()


class TanH(LayerModule):
    def forward(self, x: Tensor) -> Tensor:
        return x.tanh()


class Softmax(LayerModule):
    def read(self, layer: Layer) -> None:
        self.axis = layer.settings.axis

    def forward(self, x: Tensor) -> Tensor:
        return x.float().softmax(self.axis)


MODULES = [
    ReLU,
    ReLU6,
    Clip,
    Swish,
    Axpy,
    PReLU,
    Dropout,
    Eltwise,
    Power,
    ELU,
    AbsVal,
    BNLL,
    Exp,
    Log,
    Threshold,
    Sigmoid,
    TanH,
    Softmax,
]
