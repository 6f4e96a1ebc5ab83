"""Winograd's 3 x 3 convolution for the CPU: the same sums with far fewer multiplications.

Activations are rows: one pixel each, with its channels side by side. An m x m tile of outputs
is computed from an (m + 2) x (m + 2) window in three steps:

    spread    a sparse matrix turns each window's rows into (m + 2)^2 "points"
    multiply  each point has its own channel matrix, which is one grouped 1 x 1 convolution
    collect   a sparse matrix turns the points into output rows

The sparse matrices also gather the windows, pad them and order the outputs, so no pass over
memory is spent on those.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from math import ceil
from typing import Any

import numpy as np
import torch
from numpy.polynomial.polynomial import polyfromroots
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from ....net.graph import Layer
from . import kernels
from .tiles import dense_tiles

# Where the polynomials are sampled. For 4 x 4 tiles these keep float32's error near that of
# direct convolution. Bfloat16 has the digits for 2 x 2 tiles only.
_POINTS = {torch.float32: (0, 0.625, -0.625, 1.5, -1.5), torch.bfloat16: (0, 1, -1)}
# Narrower layers spend more on the transforms than they save.
_FEWEST_CHANNELS = {torch.float32: 64, torch.bfloat16: 128}
_TILES_PER_THREAD = 192  # in one pass, so that its points stay in the cache


def suits(layer: Layer, weight: Tensor) -> bool:
    window = layer.window
    return (
        layer.convolves
        and window is not None
        and (window.kernel, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))
        and layer.groups == 1
        and min(weight.shape[:2]) >= _FEWEST_CHANNELS[weight.dtype]
        and kernels.has_onednn(weight)
    )


def tile_side(dtype: torch.dtype) -> int:
    return len(_POINTS[dtype]) - 1


def tiles_per_pass() -> int:
    return _TILES_PER_THREAD * torch.get_num_threads()


@dataclass(frozen=True)
class _Transforms:
    window: np.ndarray  # points x window pixels
    kernel: Tensor  # points x 9
    output: np.ndarray  # tile pixels x points
    bias: Tensor  # the points of a tile of ones


@cache
def _transforms(dtype: torch.dtype) -> _Transforms:
    """Toom-Cook's matrices, with the last point at infinity, squared for two dimensions."""
    points = np.array(_POINTS[dtype], np.float64)
    others = [np.delete(points, i) for i in range(len(points))]
    window = np.array(
        [*(np.append(polyfromroots(rest), 0) for rest in others), polyfromroots(points)]
    )

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    scales = [*(np.prod(point - rest) for point, rest in zip(points, others)), 1]
    kernel, output = powers(3) / np.array(scales)[:, None], powers(tile_side(dtype)).T
    ones = np.linalg.pinv(output).sum(1)
    return _Transforms(
        np.kron(window, window).astype(np.float32),
        torch.tensor(np.kron(kernel, kernel), dtype=torch.float32),
        np.kron(output, output).astype(np.float32),
        torch.tensor(np.kron(ones, ones), dtype=torch.float32),
    )


class Sparse:
    """A sparse matrix to multiply rows by. `embedding_bag` is PyTorch's fastest way to do that."""

    def __init__(self, matrix: sparse.csr_array, dtype: torch.dtype) -> None:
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


def _per_tile(block: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """`block` once for each tile, reading that tile's `columns`. A negative column is padding."""
    one, tiles = sparse.csr_array(block), len(columns)
    read = columns.astype(np.int32).take(one.indices, 1)
    values = np.where(read < 0, np.float32(0), one.data)
    starts = (np.arange(tiles, dtype=np.int32)[:, None] * one.nnz + one.indptr[:-1]).ravel()
    return sparse.csr_array(
        (values.ravel(), read.clip(0).ravel(), np.append(starts, np.int32(read.size))),
        shape=(tiles * len(block), width),
    )


def matrices(
    windows: np.ndarray, wanted: np.ndarray, rows: int, dtype: torch.dtype
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Spread and collect, for tiles with these windows into `rows` input rows."""
    transforms = _transforms(dtype)
    points = np.arange(windows.size).reshape(windows.shape)
    collect = _per_tile(transforms.output, points, points.size)[wanted]
    return _per_tile(transforms.window, windows, rows), collect


def _point_weights(weight: Tensor) -> Tensor:
    """O x I x 3 x 3 as points x O x I."""
    taps = weight.float().reshape(-1, 9)
    spread = kernels.linear(_transforms(weight.dtype).kernel, taps, None, relu=False)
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
    def __init__(self, weight: Tensor, bias: Tensor | None, transposed: bool = False) -> None:
        spread = _point_weights(weight.transpose(0, 1) if transposed else weight)
        self._count, self._channels, inputs = spread.shape
        if bias is not None:
            bias = torch.outer(_transforms(weight.dtype).bias, bias.float()).to(bias.dtype).ravel()
        self._convolve = kernels.Convolution(
            spread.view(-1, inputs, 1, 1), bias, groups=self._count
        )

    def __call__(self, points: Tensor) -> Tensor:
        return _as_rows(self._convolve(_as_image(points, self._count)), self._channels)


@lru_cache(32)
def _dense_matrices(
    shape: tuple[int, ...], pad: tuple[int, int], dtype: torch.dtype
) -> list[Sparse]:
    """Spread and collect for whole N x H x W images, and then their transposes."""
    windows, wanted = dense_tiles(shape, pad, tile_side(dtype))
    forward = matrices(windows, wanted, int(np.prod(shape)), dtype)
    forward[0].eliminate_zeros()
    return [Sparse(m, dtype) for m in (*forward, *(m.T.tocsr() for m in forward))]


def _passes(x: Tensor, pad: tuple[int, int]) -> list[tuple[slice, list[Sparse]]]:
    batch, _, height, width = x.shape
    most = max(1, 2 * tiles_per_pass() * tile_side(x.dtype) ** 2 // (height * width))
    # Even passes, because a much smaller one would want its weights in another layout.
    step = ceil(batch / ceil(batch / most))
    return [
        (slice(i, i + step), _dense_matrices((min(step, batch - i), height, width), pad, x.dtype))
        for i in range(0, batch, step)
    ]


class Trainable(torch.autograd.Function):
    """The convolution of whole images. Its gradients are the same three steps, transposed."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, pad: tuple[int, int]
    ) -> Tensor:
        context.save_for_backward(x, weight)
        context.pad = pad
        (outputs, inputs), multiply = weight.shape[:2], Multiply(weight, bias)
        shape = (len(x), outputs, *(n + 2 * p - 2 for n, p in zip(x.shape[2:], pad)))
        y = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)
        for part, (spread, collect, _, _) in _passes(x, pad):
            _as_rows(y[part], outputs).copy_(collect(multiply(spread(_as_rows(x[part], inputs)))))
        return y

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        needs_x, needs_weight, needs_bias, _ = context.needs_input_grad
        (outputs, inputs), kernel = weight.shape[:2], _transforms(x.dtype).kernel
        count = len(kernel)
        multiply = Multiply(weight, None, transposed=True)
        dx = torch.empty_like(x, memory_format=torch.channels_last) if needs_x else None
        total = None
        for part, (spread, _, unspread, uncollect) in _passes(x, context.pad):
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
