"""Layers that move or sum values."""

import torch
from torch import Tensor

from ....formats.schema import choice
from ....net.graph import Layer
from ....net.layers.shaping import concat_axis, crop_offsets, reshaped, slice_axis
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


class Slice(LayerModule):
    def read(self, layer: Layer) -> None:
        self.axis = slice_axis(layer.settings)
        self.lengths = [shape[self.axis] for shape in layer.outputs]

    def forward(self, x: Tensor) -> list[Tensor]:
        return list(x.split(self.lengths, self.axis))


class Tile(LayerModule):
    def read(self, layer: Layer) -> None:
        self.axis, self.tiles = layer.settings.axis, layer.settings.tiles

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x] * self.tiles, self.axis)


class Crop(LayerModule):
    def read(self, layer: Layer) -> None:
        self.offsets = crop_offsets(layer.settings, layer.inputs[0])

    def forward(self, x: Tensor, wanted: Tensor) -> Tensor:
        for axis, offset in self.offsets.items():
            x = x.narrow(axis, offset, wanted.shape[axis])
        return x


class Reduction(LayerModule):
    def read(self, layer: Layer) -> None:
        self.operation = choice(layer.settings, "operation")
        self.axis, self.coefficient = layer.settings.axis, layer.settings.coeff

    def forward(self, x: Tensor) -> Tensor:
        values = x.float().flatten(self.axis)
        if self.operation == "MEAN":
            return self.coefficient * values.mean(-1)
        if self.operation == "ASUM":
            values = values.abs()
        if self.operation == "SUMSQ":
            values = values.square()
        return self.coefficient * values.sum(-1)


class ShuffleChannel(LayerModule):
    def read(self, layer: Layer) -> None:
        self.groups = layer.settings.group

    def forward(self, x: Tensor) -> Tensor:
        # With the channels last, which is how the convolutions want them.
        pixels = x.permute(0, 2, 3, 1).unflatten(3, (self.groups, -1))
        return pixels.transpose(3, 4).flatten(3).permute(0, 3, 1, 2)


class Split(LayerModule):
    def read(self, layer: Layer) -> None:
        self.copies = len(layer.tops)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x] * self.copies


class Silence(LayerModule):
    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return []


MODULES = [Concat, Flatten, Reshape, Slice, Tile, Crop, Reduction, ShuffleChannel, Split, Silence]
