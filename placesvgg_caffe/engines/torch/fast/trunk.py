"""A net's first convolutions and poolings, run once for all the views of an image."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

import numpy as np
import torch
from torch import Tensor

from ....data.views import Size, View
from ..module import Step
from . import kernels, winograd
from .rewrites import FrozenConvolution, is_plain_max_pool
from .tiles import Layout, image_layout, shared_tiles

_DIRECT_TILE = 8
_PASS_VALUES = 1 << 19  # gathered at once, for each thread
_GROUP_VALUES = 1 << 22  # in the largest blob of the images that go through together

Rows = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Stage:
    passes: list[tuple[Rows, slice]]  # each computes a span of the output rows
    shape: tuple[int, int]
    relu: bool

    def __call__(self, rows: Tensor) -> Tensor:
        out = _with_padding_row(rows, *self.shape)
        for compute, span in self.passes:
            if self.relu:
                torch.clamp_min(compute(rows), 0, out=out[span])
            else:
                out[span] = compute(rows)
        return out


def _with_padding_row(like: Tensor, count: int, channels: int) -> Tensor:
    rows = like.new_empty(count + 1, channels)
    rows[count] = 0
    return rows


def shareable(steps: Sequence[Step]) -> int:
    """How many leading steps form a chain of stride-1 convolutions and max poolings."""
    for count, (layer, _) in enumerate(steps):
        if layer.convolves and layer.window:
            fits = layer.window.stride == (1, 1) and layer.outputs[0][2] > 1
        else:
            fits = is_plain_max_pool(layer)
        is_read_later = any(layer.bottoms[0] in later.bottoms for later, _ in steps[count + 1 :])
        continues = count == 0 or layer.bottoms == steps[count - 1].layer.tops
        if not fits or is_read_later or not continues:
            return count
    return len(steps)


def is_mostly_wide(steps: Sequence[Step]) -> bool:
    """Whether Winograd's algorithm suits two thirds of the multiplications."""
    total = suited = 0
    for layer, module in steps:
        if isinstance(module, FrozenConvolution):
            cost = module.weight.numel() * prod(layer.outputs[0][2:])
            total += cost
            suited += cost if winograd.suits(layer, module.weight) else 0
    return 3 * suited > 2 * total


class Trunk:
    def __init__(self, steps: Sequence[Step], dtype: torch.dtype) -> None:
        self._layers = [step.layer for step in steps]
        self._relus = [isinstance(module, FrozenConvolution) and module.relu for _, module in steps]
        self._dtype = dtype
        self._kernels = [self._kernel(step) for step in steps]
        self._plans: dict[object, tuple[list[_Stage], Tensor]] = {}

    @staticmethod
    def _kernel(step: Step) -> winograd.Multiply | kernels.Convolution | None:
        layer, module = step
        if not isinstance(module, FrozenConvolution) or not layer.window:
            return None
        if winograd.suits(layer, module.weight):
            return winograd.Multiply(module.weight, module.bias)
        groups, dilation = layer.groups, layer.window.dilation
        return kernels.Convolution(module.weight, module.bias, groups=groups, dilation=dilation)

    def __call__(self, images: Tensor, views: Sequence[View]) -> Tensor:
        """N x H x W x C images to the last layer's (N * views) x C x H x W output."""
        largest = max(prod(layer.outputs[0][1:]) for layer in self._layers)
        group = max(1, min(16, 4 * _GROUP_VALUES // (largest * min(len(views), 3))))
        outputs = []
        for part in images.split(group):
            key = (part.shape, tuple(views))
            if key not in self._plans:
                self._plans[key] = self._plan(len(part), (part.shape[1], part.shape[2]), views)
            stages, final = self._plans[key]
            pixels = part.flatten(0, 2).to(self._dtype)
            rows = _with_padding_row(pixels, *pixels.shape)
            rows[:-1] = pixels
            for stage in stages:
                rows = stage(rows)
            outputs.append(rows.index_select(0, final.ravel()).view(*final.shape, -1))
        return torch.cat(outputs).permute(0, 3, 1, 2)

    def _plan(self, images: int, size: Size, views: Sequence[View]) -> tuple[list[_Stage], Tensor]:
        _, _, height, width = self._layers[0].inputs[0]
        layout, stages = image_layout(images, size, views, (height, width)), []
        for layer, kernel, relu in zip(self._layers, self._kernels, self._relus):
            assert layer.window
            if isinstance(kernel, winograd.Multiply):
                tile = winograd.tile_side(self._dtype)
            else:
                tile = min(_DIRECT_TILE, *layer.window.output) if kernel else 1
            windows, wanted, after = shared_tiles(layout, layer.window, tile, clamp=not kernel)
            if isinstance(kernel, winograd.Multiply):
                most = winograd.tiles_per_pass()
            else:
                values = windows.shape[1] * max(layer.inputs[0][1], layer.outputs[0][1])
                most = max(1, _PASS_VALUES * torch.get_num_threads() // values)
            side = tile - 1 + layer.window.dilation[1] * (layer.window.kernel[1] - 1) + 1
            passes = [
                (self._compute(kernel, part, slots, layout, side), span)
                for part, slots, span in _split(windows, wanted, tile * tile, most)
            ]
            stages.append(_Stage(passes, (after.count, layer.outputs[0][1]), relu))
            layout = after
        return stages, torch.from_numpy(layout.rows)

    def _compute(
        self,
        kernel: winograd.Multiply | kernels.Convolution | None,
        windows: np.ndarray,
        wanted: np.ndarray,
        source: Layout,
        side: int,
    ) -> Rows:
        if isinstance(kernel, winograd.Multiply):
            pair = winograd.matrices(windows, wanted, source.count, self._dtype)
            spread, collect = (winograd.Sparse(matrix, self._dtype) for matrix in pair)
            return lambda rows: collect(kernel(spread(rows)))
        # PADDING wraps round to the row of zeros.
        read = torch.from_numpy(windows.ravel() % (source.count + 1))
        tiles, keep = len(windows), torch.from_numpy(wanted)
        if kernel is None:
            return lambda rows: rows.index_select(0, read).view(tiles, -1, rows.shape[1]).amax(1)

        def convolve(rows: Tensor) -> Tensor:
            patches = rows.index_select(0, read).view(tiles, -1, side, rows.shape[1])
            outputs = kernel(patches.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            return outputs.flatten(0, 2).index_select(0, keep)

        return convolve


def _split(
    windows: np.ndarray, wanted: np.ndarray, area: int, most: int
) -> Iterator[tuple[np.ndarray, np.ndarray, slice]]:
    """Even runs of at most `most` tiles, each with its own slots and its span of output rows."""
    edges = np.linspace(0, len(windows), -(-len(windows) // most) + 1).astype(int)
    for start, stop in pairwise(edges):
        span = slice(*np.searchsorted(wanted, [start * area, stop * area]).tolist())
        yield windows[start:stop], wanted[span] - start * area, span
