"""Winograd's convolution for the CPU: the same sums with far fewer multiplications.

Activations are rows: one pixel each, with its channels side by side. An m x m tile of outputs
is computed from its n x n window in three steps:

    spread    a sparse matrix turns each window's rows into n^2 "points"
    multiply  each point has its own channel matrix, which is one grouped 1 x 1 convolution
    collect   a sparse matrix turns the points into output rows

The sparse matrices also gather the windows, pad them and order the outputs, so no pass over
memory is spent on those.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.polynomial.polynomial import polyfromroots
from torch import Tensor
from torch.nn import functional

from ....net.graph import Layer
from . import kernels
from .tiles import dense_tiles

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Where the polynomials are sampled. For 4 x 4 tiles these keep float32's error near that of
# direct convolution. Bfloat16 has the digits for 2 x 2 tiles only.
_POINTS = {torch.float32: (0, 0.625, -0.625, 1.5, -1.5), torch.bfloat16: (0, 1, -1)}
# Narrower layers spend more on the transforms than they save.
_FEWEST_CHANNELS = {torch.float32: 48, torch.bfloat16: 128}
_TILES_PER_THREAD = 192  # in one pass, so that its points stay in the cache


def suits(layer: Layer, weight: Tensor) -> bool:
    window = layer.window
    if not (layer.convolves and window and window.stride == window.dilation == (1, 1)):
        return False
    is_square = window.kernel[0] == window.kernel[1] > 2
    channels = min(weight.shape[0] // layer.groups, weight.shape[1])
    return (
        is_square
        and tile_side(weight.dtype, window.kernel[0]) > 1
        and channels >= _FEWEST_CHANNELS[weight.dtype]
        and kernels.has_onednn(weight)
    )


def suits_training(layer: Layer, weight: Tensor) -> bool:
    return suits(layer, weight) and layer.groups == 1 and weight.shape[2] == 3


def tile_side(dtype: torch.dtype, kernel: int) -> int:
    return len(_POINTS[dtype]) + 2 - kernel


def tiles_per_pass() -> int:
    return _TILES_PER_THREAD * torch.get_num_threads()


@dataclass(frozen=True)
class _Transforms:
    window: np.ndarray  # points x window pixels
    kernel: Tensor  # points x kernel pixels
    output: np.ndarray  # tile pixels x points
    bias: Tensor  # the points of a tile of ones


@cache
def _transforms(dtype: torch.dtype, side: int) -> _Transforms:
    """Toom-Cook's matrices, with the last point at infinity, squared for two dimensions.
    `side` is the kernel's."""
    points = np.array(_POINTS[dtype], np.float64)
    others = [np.delete(points, i) for i in range(len(points))]
    window = np.array(
        [*(np.append(polyfromroots(rest), 0) for rest in others), polyfromroots(points)]
    )

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    scales = [*(np.prod(point - rest) for point, rest in zip(points, others)), 1]
    kernel, output = powers(side) / np.array(scales)[:, None], powers(tile_side(dtype, side)).T
    ones = np.linalg.pinv(output).sum(1)
    return _Transforms(
        np.kron(window, window).astype(np.float32),
        torch.tensor(np.kron(kernel, kernel), dtype=torch.float32),
        np.kron(output, output).astype(np.float32),
        torch.tensor(np.kron(ones, ones), dtype=torch.float32),
    )


class Sparse:
    """A sparse matrix to multiply rows by. `embedding_bag` is PyTorch's fastest way to do that."""

    def __init__(self, matrix: "csr_array", dtype: torch.dtype) -> None:
        self._columns = torch.from_numpy(matrix.indices.astype(np.int32, copy=False))
        self._starts = torch.from_numpy(matrix.indptr.astype(np.int32, copy=False))
        self._values = torch.from_numpy(matrix.data).to(dtype)

    def __call__(self, rows: Tensor) -> Tensor:
        return functional.embedding_bag(
            self._columns,
            rows,
            self._starts,
            mode="sum",
            per_sample_weights=self._values,
            include_last_offset=True,
        )


def _per_tile(block: np.ndarray, columns: np.ndarray, width: int) -> "csr_array":
    """`block` once for each tile, reading that tile's `columns`. A negative column is padding."""
    from scipy.sparse import csr_array  # late, because one crop is scored sooner than it loads

    one, tiles = csr_array(block), len(columns)
    read = columns.astype(np.int32).take(one.indices, 1)
    values = np.where(read < 0, np.float32(0), one.data)
    starts = (np.arange(tiles, dtype=np.int32)[:, None] * one.nnz + one.indptr[:-1]).ravel()
    return csr_array(
        (values.ravel(), read.clip(0).ravel(), np.append(starts, np.int32(read.size))),
        shape=(tiles * len(block), width),
    )


def matrices(
    windows: np.ndarray, wanted: np.ndarray, rows: int, dtype: torch.dtype, side: int
) -> tuple["csr_array", "csr_array"]:
    """Spread and collect, for tiles with these windows into `rows` input rows."""
    transforms = _transforms(dtype, side)
    points = np.arange(windows.size).reshape(windows.shape)
    collect = _per_tile(transforms.output, points, points.size)[wanted]
    return _per_tile(transforms.window, windows, rows), collect


def _point_weights(weight: Tensor) -> Tensor:
    """O x I x K x K as points x O x I."""
    side = weight.shape[2]
    taps = weight.float().reshape(-1, side * side)
    kernel = _transforms(weight.dtype, side).kernel
    # PyTorch asks for aligned memory, which does not fit the hole that the last layer's left.
    spread = torch.from_numpy(np.empty((len(kernel), len(taps)), np.float32))
    torch.mm(kernel, taps.T, out=spread)
    return spread.to(weight.dtype).view(-1, *weight.shape[:2])


def _as_image(points: Tensor, count: int) -> Tensor:
    """Tile after tile of `count` point rows, as a channels-last image one tile wide."""
    return points.view(1, -1, 1, count * points.shape[1]).permute(0, 3, 1, 2)


def _as_rows(image: Tensor, channels: int) -> Tensor:
    return image.permute(0, 2, 3, 1).reshape(-1, channels)


def _by_point(points: Tensor, count: int) -> Tensor:
    """Points x tiles x channels. The bfloat16 product is slow unless that is contiguous."""
    grouped = points.view(-1, count, points.shape[1]).transpose(0, 1)
    return grouped.contiguous() if points.dtype == torch.bfloat16 else grouped


class Multiply:
    def __init__(self, weight: Tensor, bias: Tensor | None, groups: int = 1) -> None:
        spread, self.side = _point_weights(weight), weight.shape[2]
        self._count, self.channels, inputs = spread.shape
        if bias is not None:
            bias = (
                torch.outer(_transforms(weight.dtype, self.side).bias, bias.float())
                .to(bias.dtype)
                .ravel()
            )
        self._convolve = kernels.Convolution(
            spread.view(-1, inputs, 1, 1), bias, groups=self._count * groups
        )

    def __call__(self, points: Tensor) -> Tensor:
        return _as_rows(self._convolve(_as_image(points, self._count)), self.channels)


@lru_cache(64)
def _dense_matrices(
    shape: tuple[int, ...], pad: tuple[int, int], dtype: torch.dtype, side: int, transposed: bool
) -> list[Sparse]:
    """Spread and collect for whole N x H x W images, or their transposes."""
    windows, wanted = dense_tiles(shape, pad, side, tile_side(dtype, side))
    forward = matrices(windows, wanted, int(np.prod(shape)), dtype, side)
    forward[0].eliminate_zeros()
    return [Sparse(m.T.tocsr() if transposed else m, dtype) for m in forward]


def _passes(
    x: Tensor, pad: tuple[int, int], side: int, transposed: bool = False
) -> Iterator[tuple[slice, list[Sparse]]]:
    batch, _, height, width = x.shape
    most = max(1, 2 * tiles_per_pass() * tile_side(x.dtype, side) ** 2 // (height * width))
    step = ceil(batch / ceil(batch / most))  # as even as they can be
    for start in range(0, batch, step):
        shape = (min(step, batch - start), height, width)
        yield slice(start, start + step), _dense_matrices(shape, pad, x.dtype, side, transposed)


def convolve(
    x: Tensor,
    multiply: Multiply,
    pad: tuple[int, int],
    relu: bool = False,
    addend: Tensor | None = None,
) -> Tensor:
    """Of whole images. `addend` is added before the ReLU."""
    size = (n + 2 * p + 1 - multiply.side for n, p in zip(x.shape[2:], pad))
    shape = (len(x), multiply.channels, *size)
    y = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)
    for part, (spread, collect) in _passes(x, pad, multiply.side):
        rows = collect(multiply(spread(_as_rows(x[part], x.shape[1]))))
        if addend is not None:
            rows += _as_rows(addend[part], multiply.channels)
        store(rows, _as_rows(y[part], multiply.channels), relu)
    return y


def store(rows: Tensor, out: Tensor, relu: bool) -> None:
    if relu:
        torch.clamp_min(rows, 0, out=out)
    else:
        out.copy_(rows)


class Trainable(torch.autograd.Function):
    """A 3 x 3 convolution. Its gradients are the same three steps, transposed."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, pad: tuple[int, int]
    ) -> Tensor:
        context.save_for_backward(x, weight)
        context.pad = pad
        return convolve(x, Multiply(weight, bias), pad)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        needs_x, needs_weight, needs_bias, _ = context.needs_input_grad
        (outputs, inputs), kernel = weight.shape[:2], _transforms(x.dtype, 3).kernel
        count = len(kernel)
        multiply = Multiply(weight.transpose(0, 1), None)
        dx = torch.empty_like(x, memory_format=torch.channels_last) if needs_x else None
        total = None
        forwards, backwards = (
            _passes(x, context.pad, 3, transposed) for transposed in (False, True)
        )
        for (part, (spread, _)), (_, (unspread, uncollect)) in zip(forwards, backwards):
            points = uncollect(_as_rows(dy[part], outputs))
            if dx is not None:
                _as_rows(dx[part], inputs).copy_(unspread(multiply(points)))
            if needs_weight:
                seen = _by_point(spread(_as_rows(x[part], inputs)), count)
                gradient = _by_point(points, count).mT @ seen
                total = gradient.float() if total is None else total.add_(gradient)
        if total is not None:
            total = (kernel.T @ total.view(count, -1)).T.reshape(weight.shape).to(weight.dtype)
        return dx, total, _as_rows(dy, outputs).sum(0) if needs_bias else None, None
