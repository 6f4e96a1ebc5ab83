"""Which activations overlapping views have in common, and the tiles that compute each once.

Two activations are equal when their windows read equal inputs, padding included. That holds
for each axis on its own, so every row and column of every view carries a number that says which
it is, and an activation is known by its pair of numbers. Views differ only near their edges.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from ....data.views import Size, View
from ....net.window import Window

PADDING = -1
_SHEET = 8  # the most images along one side of a sheet


@dataclass(frozen=True)
class Layout:
    """Where each view's activations are kept, in a matrix with one row per distinct pixel."""

    down: np.ndarray  # views x height: which image row
    across: np.ndarray  # views x width: which image column
    rows: np.ndarray  # views x height x width
    count: int


def image_layout(images: int, size: Size, views: Sequence[View], crop: Size) -> Layout:
    """The views of several images, which lie one below the other."""
    ys, xs = np.arange(crop[0]), np.arange(crop[1])
    down = np.array([n * size[0] + view.top + ys for n in range(images) for view in views])
    across = np.array([view.left + (xs[::-1] if view.mirrored else xs) for view in views] * images)
    rows = (down[:, :, None] * size[1] + across[:, None, :]).astype(np.int32)
    return Layout(down, across, rows, images * size[0] * size[1])


def _taps(window: Window, axis: int, tile: int) -> np.ndarray:
    """For each tile along an axis, the input positions that it reads. Some lie in the padding."""
    stride, reach = window.stride[axis], window.dilation[axis] * (window.kernel[axis] - 1) + 1
    starts = np.arange(0, window.output[axis], tile) * stride - window.pad[axis]
    return starts[:, None] + np.arange((tile - 1) * stride + reach)


def _inside(taps: np.ndarray, length: int, clamp: bool) -> np.ndarray:
    """Positions in the padding become PADDING or, for a maximum, the nearest real one."""
    outside = (taps < 0) | (taps >= length)
    return taps.clip(0, length - 1) if clamp else np.where(outside, PADDING, taps)


def _identify(lines: np.ndarray, window: Window, axis: int, clamp: bool) -> np.ndarray:
    taps = _inside(_taps(window, axis, 1), lines.shape[1], clamp)
    read = np.pad(lines, ((0, 0), (0, 1)), constant_values=PADDING)[:, taps]
    numbers = np.unique(read.reshape(-1, taps.shape[1]), axis=0, return_inverse=True)[1]
    return numbers.reshape(read.shape[:2])


def _windows(
    rows: np.ndarray, window: Window, tile: int, tiles: np.ndarray, clamp: bool
) -> np.ndarray:
    """The input rows that each of these tiles reads. Tiles count view by view, in reading order."""
    ys, xs = (_inside(_taps(window, a, tile), rows.shape[a + 1], clamp) for a in (0, 1))
    view, y, x = np.unravel_index(tiles, (len(rows), len(ys), len(xs)))
    padded = np.pad(rows, ((0, 0), (0, 1), (0, 1)), constant_values=PADDING)
    return padded[view[:, None, None], ys[y][:, :, None], xs[x][:, None, :]].reshape(len(tiles), -1)


def _slots(views: int, output: Size, tile: int) -> np.ndarray:
    """Each output pixel's tile number times the tile's area, plus its place in the tile."""
    (down, y), (across, x) = (np.divmod(np.arange(n, dtype=np.int32), tile) for n in output)
    width, area = across[-1] + 1, tile * tile
    one = (down * width * area + y * tile)[:, None] + across * area + x
    return np.arange(views, dtype=np.int32)[:, None, None] * (down[-1] + 1) * width * area + one


def shared_tiles(
    layout: Layout, window: Window, tile: int, clamp: bool = False
) -> tuple[np.ndarray, np.ndarray, Layout]:
    """The windows of the tiles to compute, the slots in them that hold a distinct output, and
    the layout of those outputs."""
    down = _identify(layout.down, window, 0, clamp)
    across = _identify(layout.across, window, 1, clamp)
    identities = down[:, :, None] * (across.max() + 1) + across[:, None, :]
    slots = _slots(len(down), window.output, tile)
    # Each distinct output is taken from the first tile that holds it.
    first = np.full(identities.max() + 1, slots.max() + 1, np.int32)
    np.minimum.at(first, identities.ravel(), slots.ravel())
    is_used = np.zeros(slots.max() + 2, bool)
    is_used[first] = True
    used = np.flatnonzero(is_used[:-1])
    tile_of, place = np.divmod(used, tile * tile)
    starts_tile = np.diff(tile_of, prepend=-1) > 0
    wanted = (np.cumsum(starts_tile) - 1) * tile * tile + place
    rows = (np.cumsum(is_used, dtype=np.int32) - 1)[first][identities]
    windows = _windows(layout.rows, window, tile, tile_of[starts_tile], clamp)
    return windows, wanted, Layout(down, across, rows, len(used))


def dense_tiles(
    shape: tuple[int, ...], pad: Size, side: int, tile: int
) -> tuple[np.ndarray, np.ndarray]:
    """The same for a square kernel on N x H x W whole images, with outputs in reading order.
    Images whose sides are no multiple of the tile's lie side by side on sheets, so that tiles do
    not hang over each one's edge."""
    count, size, padding = shape[0], np.array(shape[1:]), np.array(pad)
    output = size + 2 * padding + 1 - side
    pitch = np.maximum(size + padding, output)  # neighbours share their padding

    def sheet_output(grid: Size) -> np.ndarray:
        return (np.array(grid) - 1) * pitch + output

    def tiles_needed(grid: Size) -> int:
        return count // prod(grid) * int(np.prod(-(-sheet_output(grid) // tile)))

    sides = range(1, _SHEET + 1)
    grids = product(sides, sides)
    down, across = min((grid for grid in grids if count % prod(grid) == 0), key=tiles_needed)
    cells = np.full((count, *pitch), PADDING)
    cells[:, : size[0], : size[1]] = np.arange(prod(shape)).reshape(shape)
    sheets = cells.reshape(-1, down, across, *pitch).swapaxes(2, 3)
    sheets = sheets.reshape(len(sheets), down * pitch[0], across * pitch[1])

    height, width = sheet_output((down, across)).tolist()
    window = Window((side, side), (1, 1), pad, (1, 1), (height, width))
    slots = _slots(len(sheets), window.output, tile)
    windows = _windows(sheets, window, tile, np.arange(slots.max() // tile**2 + 1), False)
    ys = (pitch[0] * np.arange(down))[:, None, None, None] + np.arange(output[0])[:, None]
    xs = (pitch[1] * np.arange(across))[:, None, None] + np.arange(output[1])
    return windows, slots[:, ys, xs].ravel()
