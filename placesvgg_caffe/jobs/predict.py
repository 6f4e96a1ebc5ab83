"""Scene names for photographs, and heat maps of what decided them."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from ..data.folders import images_below
from ..data.images import as_heat_map, encode, is_heat_map, read_image, resize
from ..data.imageset import ImageSet
from ..data.views import cut, standard_views
from ..model.model import Guess, Model
from ..runtime import progress
from ..runtime.errors import InputError, some
from ..runtime.inputs import is_input
from ..runtime.outputs import Kind, claimed, is_replaceable, writing
from .scoring import Sweep, sweep

_OVERLAY_SIDE = 1024
_HEAT_MAP = Kind("an earlier heat map", is_heat_map, follows_links=False)


def find_images(paths: Sequence[Path]) -> list[Path]:
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"these do not exist: {some(missing)}")
    found = []
    for path in paths:
        inside = [path / name for name in images_below(path)] if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path} holds no images")
        found += inside
    return found


def predict(model: Model, paths: Sequence[Path], how: Sweep, top: int) -> list[list[Guess]]:
    model.require_classifier()
    source = ImageSet(Path(), Path(), list(map(str, paths)), np.zeros(len(paths), int))
    batches = sweep(
        model, source, model.output, how, lambda v: model.as_probabilities(v).mean(1), "Predicting"
    )
    return [model.guesses(row, top) for rows, _ in batches for row in rows]


def write_heatmaps(
    model: Model, paths: Sequence[Path], labels: Sequence[int], views: int, folder: Path
) -> Iterator[Path]:
    """One overlay per photograph, for its label. Each view's map is laid where it was cut."""
    from ..engine.device import choose_device
    from ..engine.gradcam import GradCam

    explain = GradCam(
        model.graph, model.weights, model.output, choose_device(model.compute.gpu_numbers())
    )
    places = standard_views(model.size, model.crop, views)
    # Each view counts less towards its edge, which would otherwise show as a seam.
    fade = np.outer(*(np.hanning(side + 2)[1:-1] for side in model.crop))
    taken: set[str] = set()
    with progress.track("Drawing heat maps", len(paths)) as advance:
        for path, label in zip(paths, labels):
            photograph = read_image(path)
            fitted = model.fit(photograph if model.channels == 3 else path)
            maps = explain(cut(*model.centred(fitted[None], views), model.crop), label)
            total, cover = np.zeros(model.size, np.float32), np.zeros(model.size, np.float32)
            for (top, left, mirrored), coarse in zip(places, maps):
                area = np.s_[top : top + model.crop[0], left : left + model.crop[1]]
                fine = resize(coarse[..., None], model.crop)[:, :: -1 if mirrored else 1, 0]
                total[area] += fade * fine
                cover[area] += fade
            out = _free_name(folder, path.stem, taken)
            overlay = encode(_overlay(photograph, total / cover.clip(1e-12)), "jpg")
            with claimed(out, _HEAT_MAP), writing(out) as file:
                file.write(as_heat_map(overlay))
            advance(1)
            yield out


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
