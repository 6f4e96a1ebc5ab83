"""Drawn scenes, so that the demo needs no download."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from ..runtime.outputs import writing
from .images import encode, resize

SIDE = 128
Colour = tuple[int, int, int]  # B, G, R


class _Canvas:
    """Coordinates run from 0 to 1. Every colour is jittered, so no class is told by one pixel."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.between = rng, rng.uniform
        self.horizon = self.between(0.35, 0.65)
        skies = [(235, 190, 130), (200, 195, 190), (130, 170, 240), (120, 80, 70)]
        top, low = self._jitter(skies[rng.integers(len(skies))]), self._jitter((230, 225, 220))
        column = np.linspace(top, low, SIDE).astype(np.uint8)
        self.pixels = np.ascontiguousarray(np.repeat(column[:, None], SIDE, 1))

    def _jitter(self, colour: Colour) -> list[float]:
        return np.clip(colour + self.rng.normal(0, 16, 3), 0, 255).tolist()

    def polygon(self, colour: Colour, *points: tuple[float, float]) -> None:
        corners = np.round(np.array(points) * SIDE).astype(np.int32)
        cv2.fillPoly(self.pixels, [corners], self._jitter(colour), cv2.LINE_AA)

    def box(self, colour: Colour, left: float, top: float, right: float, bottom: float) -> None:
        self.polygon(colour, (left, top), (right, top), (right, bottom), (left, bottom))

    def peak(self, colour: Colour, x: float, base: float, half_width: float, height: float) -> None:
        self.polygon(colour, (x - half_width, base), (x, base - height), (x + half_width, base))

    def ground(self, colour: Colour, top: float | None = None, wave: float = 0.0) -> None:
        xs = np.linspace(0, 1, 24)
        ys = (top or self.horizon) + wave * np.sin(xs * self.between(4, 12) + self.between(0, 6))
        self.polygon(colour, *zip(xs, ys), (1, 1), (0, 1))

    def photograph(self) -> np.ndarray:
        """Part of the scene, which may well leave out what tells it from another."""
        side = round(SIDE * self.between(0.35, 1))
        top, left = self.rng.integers(0, SIDE - side + 1, 2)
        framed = resize(self.pixels[top : top + side, left : left + side], (SIDE, SIDE))
        grainy = framed * self.between(0.6, 1.1) + self.rng.normal(0, 6, framed.shape)
        return np.clip(grainy, 0, 255).astype(np.uint8)


_GRASS, _SAND, _WATER, _STONE = (70, 140, 90), (130, 190, 220), (170, 120, 50), (115, 110, 110)


def _beach(c: _Canvas) -> None:
    c.ground(_WATER)
    c.ground(_SAND, c.horizon + c.between(0.1, 0.3), 0.03)


def _city(c: _Canvas) -> None:
    for x in c.between(-0.1, 1, 7):
        top, width = c.between(0.1, 0.55), c.between(0.1, 0.2)
        c.box(_STONE, x, top, x + width, 0.9)
        for y in np.arange(top + 0.04, 0.8, 0.09):
            c.box((190, 215, 220), x + 0.03, y, x + width - 0.03, y + 0.02)
    c.ground(_STONE, 0.85)


def _desert(c: _Canvas) -> None:
    for step in range(3):
        c.ground(_SAND, c.horizon + 0.13 * step, 0.05)


def _field(c: _Canvas) -> None:
    c.ground(_GRASS)
    for x in np.arange(c.between(-1.2, -1), 2, 0.3):
        c.polygon((60, 150, 160), (0.35 + 0.3 * x, c.horizon), (x, 1), (x + 0.12, 1))


def _forest(c: _Canvas) -> None:
    c.ground(_GRASS)
    for base in np.sort(c.between(c.horizon, 1, c.rng.integers(4, 16))):
        c.peak((45, 95, 45), c.between(0, 1), base, c.between(0.05, 0.1), c.between(0.2, 0.45))


def _highway(c: _Canvas) -> None:
    c.ground(_GRASS if c.between() < 0.5 else _SAND)
    far, near = c.between(0.3, 0.7, 2)
    c.polygon(_STONE, (far, c.horizon), (near - 0.4, 1), (near + 0.4, 1))
    c.polygon((235, 235, 235), (far, c.horizon), (near - 0.015, 1), (near + 0.015, 1))


def _mountain(c: _Canvas) -> None:
    base = c.horizon + 0.15
    for x in c.between(0, 1, 3):
        width, height = c.between(0.25, 0.45, 2)
        c.peak(_STONE, x, base, width, height)
        c.peak((245, 240, 240), x, base - 0.7 * height, 0.3 * width, 0.3 * height)
    c.ground(_GRASS if c.between() < 0.6 else _WATER, base)


def _ocean(c: _Canvas) -> None:
    for step in range(4):
        c.ground(_WATER, c.horizon + 0.11 * step, 0.01 * step)


SCENES: dict[str, Callable[[_Canvas], None]] = {
    draw.__name__[1:]: draw
    for draw in (_beach, _city, _desert, _field, _forest, _highway, _mountain, _ocean)
}


def draw_scenes(folder: Path, counts: dict[str, int], seed: int) -> None:
    """Write `folder/<split>/<class>/<n>.jpg`. Files that are already there are left alone."""
    for part, (split, count) in enumerate(counts.items()):
        for label, (name, draw) in enumerate(SCENES.items()):
            for number in range(count):
                path = folder / split / name / f"{name}_{number:04d}.jpg"
                if not path.exists():
                    canvas = _Canvas(np.random.default_rng([seed, part, label, number]))
                    draw(canvas)
                    with writing(path) as file:
                        file.write(encode(canvas.photograph(), "jpg"))
