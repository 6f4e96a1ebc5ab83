"""Heat maps of what decided a prediction."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from ..data.images import as_heat_map, encode, is_heat_map, read_image, resize
from ..data.preparation import Preparation
from ..data.views import View, standard_views
from ..runtime import progress
from ..runtime.inputs import is_input
from ..runtime.outputs import Kind, claimed, is_replaceable, writing
from .scoring import Scoring, Sweep

_OVERLAY_SIDE = 1024
_HEAT_MAP = Kind("an earlier heat map", is_heat_map, follows_links=False)


def write_heatmaps(
    scoring: Scoring, paths: Sequence[Path], labels: Sequence[int], how: Sweep, folder: Path
) -> Iterator[Path]:
    """One overlay per photograph, for its label. PyTorch draws them, whichever engine scored."""
    from ..engines.torch.engine import TorchEngine
    from ..engines.torch.gradcam import GradCam

    preparation = scoring.model.preparation
    explain = GradCam(scoring.model, TorchEngine.beside(scoring.engine).device(0))
    views = standard_views(preparation.size, preparation.crop, how.views)
    taken: set[str] = set()
    with progress.track("Drawing heat maps", len(paths)) as advance:
        for path, label in zip(paths, labels):
            photograph = read_image(path)
            seen = photograph if preparation.channels == 3 else read_image(path, 1)
            heat = _joined(explain(scoring.fit(seen), views, label), views, preparation)
            out = _free_name(folder, path.stem, taken)
            overlay = encode(_overlay(photograph, heat), "jpg")
            with claimed(out, _HEAT_MAP), writing(out) as file:
                file.write(as_heat_map(overlay))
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


def _overlay(photograph: np.ndarray, heat: np.ndarray) -> np.ndarray:
    shrink = min(1.0, _OVERLAY_SIDE / max(photograph.shape))
    width, height = (max(1, round(side * shrink)) for side in photograph.shape[1::-1])
    photograph = cv2.resize(photograph, (width, height), interpolation=cv2.INTER_AREA)
    heat = resize(heat[..., None] / max(float(heat.max()), 1e-30), (height, width))
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)
    return cv2.addWeighted(photograph, 0.55, colours, 0.45, 0)
