"""Layers that only move values."""

import torch
from torch import Tensor

from ....net.graph import Layer
from ....net.layers.shaping import concat_axis, reshaped
from .base import LayerModule


class Concat(LayerModule):
    def read(self, layer: Layer) -> None:
        self.axis = concat_axis(layer.settings)

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs, self.axis)


class Flatten(LayerModule):
    def read(self, layer: Layer) -> None:
        self.first_axis, self.last_axis = layer.settings.axis, layer.settings.end_axis

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(self.first_axis, self.last_axis)


class Reshape(LayerModule):
    def read(self, layer: Layer) -> None:
        settings = layer.settings
        self.dims, self.axis = tuple(settings.shape.dim), settings.axis
        self.num_axes = settings.num_axes

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(reshaped(x.shape, self.dims, self.axis, self.num_axes))


class Split(LayerModule):
    def read(self, layer: Layer) -> None:
        self.copies = len(layer.tops)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x] * self.copies


class Silence(LayerModule):
    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return []


MODULES = [Concat, Flatten, Reshape, Split, Silence]
