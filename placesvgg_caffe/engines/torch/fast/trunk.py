"""A net's first layers, run once for all the views of an image."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, gcd, lcm, prod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ....data.views import View
from ..module import Step
from . import kernels, winograd
from .frozen import FrozenConvolution, FrozenLRN
from .rewrites import is_plain_max_pool
from .tiles import Layout, image_layout, shared_tiles

_DIRECT_TILE = 8
_PASS_VALUES = 1 << 19  # gathered at once, for each thread
_GROUP_VALUES = 1 << 24  # in the largest blob of the images that go through together

Rows = Callable[[Tensor], Tensor]
_Kernel = winograd.Multiply | kernels.Convolution | None  # None for a maximum


@dataclass(frozen=True)
class _Stage:
    passes: list[tuple[Rows, slice]]  # each computes a span of the output rows
    shape: tuple[int, int]
    relu: bool

    def __call__(self, rows: Tensor) -> Tensor:
        out = _with_padding_row(rows, *self.shape)
        for compute, span in self.passes:
            winograd.store(compute(rows), out[span], self.relu)
        return out


def _with_padding_row(like: Tensor, count: int, channels: int) -> Tensor:
    rows = like.new_empty(count + 1, channels)
    rows[count] = 0
    return rows


def shareable(steps: Sequence[Step], views: Sequence[View]) -> int:
    """How many leading steps form a chain of convolutions, max poolings and LRNs."""
    apart, stride = gcd(*(offset for view in views for offset in (view.top, view.left))), 1
    for count, (layer, module) in enumerate(steps):
        stride *= lcm(*layer.window.stride) if layer.window else 1
        if layer.convolves and layer.window:
            # Views that a stride puts out of step have nothing in common.
            is_in_step = layer.window.stride == (1, 1) or apart % stride == 0
            fits = is_in_step and layer.outputs[0][2] > 1 and len(layer.bottoms) == 1
        else:
            fits = is_plain_max_pool(layer) or isinstance(module, FrozenLRN)
        is_read_later = any(layer.bottoms[0] in later.bottoms for later, _ in steps[count + 1 :])
        continues = count == 0 or layer.bottoms == steps[count - 1].layer.tops
        if not fits or is_read_later or not continues:
            return count
    return len(steps)


def _kernel(step: Step, lasts: bool) -> _Kernel:
    layer, module = step
    if not (isinstance(module, FrozenConvolution) and layer.window):
        return None
    if winograd.suits(layer, module.weight):
        return module.multiply if lasts else module.new_multiply()
    stride, dilation = layer.window.stride, layer.window.dilation
    return kernels.Convolution(
        module.weight, module.bias, False, layer.groups, stride, dilation=dilation
    )


class Trunk:
    def __init__(self, steps: Sequence[Step], dtype: torch.dtype) -> None:
        self._steps, self._dtype = steps, dtype
        self._plans: dict[object, list[Rows]] = {}

    def images_at_once(self, views: Sequence[View]) -> int:
        largest = max(prod(layer.outputs[0][1:]) for layer, _ in self._steps)
        return max(1, min(16, _GROUP_VALUES // (largest * min(len(views), 3))))

    def __call__(self, images: Tensor, views: Sequence[View], once: bool) -> Tensor:
        """N x H x W x C images to the last layer's (N * views) x C x H x W output. `once` drops
        each layer's tiles and transformed weights as soon as they have been used."""
        key, plan = (images.shape, tuple(views)), self._plan(images.shape, views, not once)
        if not once and key not in self._plans:
            self._plans[key] = list(plan)
        pixels = images.flatten(0, 2)
        rows = _with_padding_row(pixels.to(self._dtype), *pixels.shape)
        rows[:-1] = pixels
        for stage in self._plans.get(key, plan):
            rows = stage(rows)
            del stage  # before the next is made
        return rows.permute(0, 3, 1, 2)

    def _plan(self, shape: torch.Size, views: Sequence[View], lasts: bool) -> Iterator[Rows]:
        """A stage for each layer, and a last one that gives each view its own copy of its rows."""
        _, _, height, width = self._steps[0].layer.inputs[0]
        layout = image_layout(shape[0], (shape[1], shape[2]), views, (height, width))
        for step in self._steps:
            if isinstance(step.module, FrozenLRN):
                yield _pixel_by_pixel(step.module, layout.count, step.layer.outputs[0][1])
            else:
                stage, layout = self._by_tiles(step, _kernel(step, lasts), layout)
                yield stage
                del stage
        yield partial(functional.embedding, torch.from_numpy(layout.rows))

    def _by_tiles(self, step: Step, kernel: _Kernel, layout: Layout) -> tuple[_Stage, Layout]:
        layer, window = step.layer, step.layer.window
        assert window
        if isinstance(kernel, winograd.Multiply):
            tile = winograd.tile_side(self._dtype, kernel.side)
        else:
            tile = min(_DIRECT_TILE, *window.output) if kernel else 1
        windows, wanted, after = shared_tiles(layout, window, tile, clamp=not kernel)
        if isinstance(kernel, winograd.Multiply):
            most = winograd.tiles_per_pass()
        else:
            values = windows.shape[1] * max(layer.inputs[0][1], layer.outputs[0][1])
            most = max(1, _PASS_VALUES * torch.get_num_threads() // values)
        side = (tile - 1) * window.stride[1] + window.dilation[1] * (window.kernel[1] - 1) + 1
        passes = [
            (self._compute(kernel, part, slots, layout, side), span)
            for part, slots, span in _split(windows, wanted, tile * tile, most)
        ]
        relu = isinstance(step.module, FrozenConvolution) and step.module.relu
        return _Stage(passes, (after.count, layer.outputs[0][1]), relu), after

    def _compute(
        self,
        kernel: _Kernel,
        windows: np.ndarray,
        wanted: np.ndarray,
        source: Layout,
        side: int,
    ) -> Rows:
        if isinstance(kernel, winograd.Multiply):
            pair = winograd.matrices(windows, wanted, source.count, self._dtype, kernel.side)
            spread, collect = (winograd.Sparse(matrix, self._dtype) for matrix in pair)
            return lambda rows: collect(kernel(spread(rows)))
        if kernel is None:
            windows = windows[wanted]  # whose tiles are single pixels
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


def _pixel_by_pixel(module: FrozenLRN, count: int, channels: int) -> _Stage:
    def compute(span: slice, rows: Tensor) -> Tensor:
        return module(rows[span, :, None, None]).flatten(1)

    most = max(1, _PASS_VALUES * torch.get_num_threads() // channels)
    spans = [slice(start, min(start + most, count)) for start in range(0, count, most)]
    return _Stage([(partial(compute, span), span) for span in spans], (count, channels), False)


def _split(
    windows: np.ndarray, wanted: np.ndarray, area: int, most: int
) -> Iterator[tuple[np.ndarray, np.ndarray, slice]]:
    """Runs of at most `most` tiles, each with its own slots and its span of output rows. They are
    equally long, so that they take their weights in one layout."""
    length = ceil(len(windows) / ceil(len(windows) / most))
    for start in range(0, len(windows), length):
        tiles = np.arange(start, start + length)
        span = slice(*np.searchsorted(wanted, [start * area, (start + length) * area]).tolist())
        yield windows.take(tiles, 0, mode="clip"), wanted[span] - start * area, span
