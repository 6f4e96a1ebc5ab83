"""Blocks of large blobs in training, run on a few images at a time.

The system hands out a whole batch's blobs anew in every pass, page by page. Those of a few images
are reused, and in the backward pass only one piece has gradients at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

import torch
from torch import Tensor, nn

from ....net.graph import Layer, is_handed_on
from ..module import Step
from .stages import images_within

_PIECE = 7 << 20  # the most values in a blob


class _InPieces(nn.Module):
    def __init__(self, modules: Sequence[nn.Module], images: int) -> None:
        super().__init__()
        *before, last = modules
        # A ReLU that was moved past the pooling would keep each piece beside their joined copy.
        pooling, *after = last if isinstance(last, nn.Sequential) else [last]
        self.block, self.after = nn.Sequential(*before, pooling), nn.Sequential(*after)
        self._images = images

    def forward(self, x: Tensor) -> Tensor:
        return self.after(torch.cat([self.block(piece) for piece in x.split(self._images)]))


def in_pieces(steps: Sequence[Step]) -> Iterator[Step]:
    layers, start = [step.layer for step in steps], 0
    while start < len(steps):
        stop = _end_of_block(layers, start)
        shapes = [shape for layer in layers[start:stop] for shape in layer.outputs]
        largest = max(shapes, key=prod, default=())
        if prod(largest) > _PIECE:
            images = images_within(_PIECE, prod(largest[1:]))
            layer = replace(layers[stop - 1], bottoms=layers[start].bottoms)
            yield Step(layer, _InPieces([step.module for step in steps[start:stop]], images))
            start = stop
        else:
            yield steps[start]
            start += 1


def _end_of_block(layers: Sequence[Layer], start: int) -> int:
    """A block is a convolution, further ones and ReLUs, and a max pooling. `start` if none is."""
    if not layers[start].convolves:
        return start
    for index, layer in enumerate(layers[start:], start):
        if layer.spec.propagate_down:
            break
        if layer.traits.pools == "max":
            return index + 1
        if not ((layer.convolves or layer.traits.rectifies) and is_handed_on(layers, index)):
            break
    return start
