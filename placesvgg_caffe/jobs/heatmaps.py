"""Heat maps of what decided a prediction."""

from collections.abc import Iterator, Sequence
from itertools import count
from math import ceil
from pathlib import Path

import cv2
import numpy as np

from ..data.fitting import seen_part
from ..data.images import as_heat_map, encode, is_heat_map, resize
from ..data.preparation import Preparation
from ..data.sources import Source
from ..data.views import Size, View, standard_views
from ..runtime import progress
from ..runtime.inputs import is_input
from ..runtime.outputs import Kind, claimed, is_replaceable, writing
from .scoring import Scoring, Sweep

_OVERLAY_SIDE = 1024
_HEAT_MAP = Kind("an earlier heat map", is_heat_map, follows_links=False)


class Explainer:
    """PyTorch draws heat maps, whichever engine scores."""

    def __init__(self, scoring: Scoring, how: Sweep) -> None:
        from ..engines.torch.engine import TorchEngine
        from ..engines.torch.gradcam import GradCam

        self._scoring, self._preparation = scoring, scoring.model.preparation
        self._explain = GradCam(scoring.model, TorchEngine.beside(scoring.engine).device(0))
        self._views = standard_views(self._preparation.size, self._preparation.crop, how.views)

    def heat(self, image: np.ndarray, label: int, shape: Size) -> np.ndarray:
        """From 0 to 1 over the whole image, at that height and width. What was cut off is 0."""
        preparation = self._preparation
        maps = self._explain(self._scoring.fit(image), self._views, label)
        seen = _joined(maps, self._views, preparation)
        left, top, right, bottom = seen_part(shape, preparation.size, preparation.resize)
        heat = np.zeros(shape, np.float32)
        part = heat[int(top) : ceil(bottom), int(left) : ceil(right)]
        part[...] = resize(seen[..., None] / max(float(seen.max()), 1e-30), part.shape)[..., 0]
        return heat


def write_heatmaps(
    scoring: Scoring, images: Sequence[tuple[Source, int, int]], how: Sweep, folder: Path
) -> Iterator[Path]:
    """One overlay for each source's image of that position, for that label."""
    explainer, channels = Explainer(scoring, how), scoring.model.preparation.channels
    taken: set[str] = set()
    with progress.track("Drawing heat maps", len(images)) as advance:
        for source, index, label in images:
            photograph, _ = source.load(index)
            seen = photograph if channels == 3 else source.load(index, 1)[0]
            shown = _shrunk(photograph)
            overlay = _overlay(shown, explainer.heat(seen, label, shown.shape[:2]))
            out = _free_name(folder, Path(source.name(index)).stem, taken)
            with claimed(out, _HEAT_MAP), writing(out) as file:
                file.write(as_heat_map(encode(overlay, "jpg")))
            advance(1)
            yield out


def _joined(maps: np.ndarray, views: Sequence[View], preparation: Preparation) -> np.ndarray:
    """Each view's map, laid where the view was cut."""
    height, width = preparation.crop
    # Each view counts less towards its edge, which would otherwise show as a seam.
    fade = np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1])
    total, cover = np.zeros((2, *preparation.size), np.float32)
    for (top, left, mirrored), coarse in zip(views, maps):
        area = np.s_[top : top + height, left : left + width]
        fine = resize(coarse[..., None], preparation.crop)[..., 0]
        total[area] += fade * (np.fliplr(fine) if mirrored else fine)
        cover[area] += fade
    return total / cover.clip(1e-12)


def _free_name(folder: Path, stem: str, taken: set[str]) -> Path:
    """The first name that holds nothing but a heat map of an earlier call."""
    for number in count():
        path = folder / f"{stem}_heatmap{number or ''}.jpg"
        is_free = is_replaceable(path, _HEAT_MAP) and not (is_input(path) or path.is_dir())
        if is_free and path.name.lower() not in taken:
            break
    taken.add(path.name.lower())
    return path


def _shrunk(photograph: np.ndarray) -> np.ndarray:
    """In colour bytes, which a database's records need not be."""
    shrink = min(1.0, _OVERLAY_SIDE / max(photograph.shape))
    width, height = (max(1, round(side * shrink)) for side in photograph.shape[1::-1])
    small = np.atleast_3d(cv2.resize(photograph, (width, height), interpolation=cv2.INTER_AREA))
    return np.broadcast_to(small, (height, width, 3)).clip(0, 255).astype(np.uint8, order="C")


def _overlay(photograph: np.ndarray, heat: np.ndarray) -> np.ndarray:
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)
    return cv2.addWeighted(photograph, 0.55, colours, 0.45, 0)
