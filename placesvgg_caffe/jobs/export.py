"""Exports that need nothing of this package, each checked against the engine before it is kept."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.images import resize
from ..data.preparation import Preparation
from ..data.views import Size, View, cut, standard_views
from ..runtime.errors import InputError
from ..runtime.outputs import writing
from .kinds import EXPORT_LAYOUT
from .scoring import Scoring

TOLERANCE = 1e-4


def _probes(mean: np.ndarray, crop: Size, channels: int) -> np.ndarray:
    """RGB crops from faint to vivid. Plain noise would saturate the softmax and hide any error."""
    rng = np.random.default_rng(0)
    patterns = (resize(rng.standard_normal((9, 9, channels), np.float32), crop) for _ in range(3))
    crops = [mean + contrast * pattern for contrast, pattern in zip((4, 20, 60), patterns)]
    return np.clip(crops, 0, 255).astype(np.uint8)[..., ::-1].copy()


def _for_crops(whole: Preparation) -> Preparation:
    """An export sees only crops, so of a larger mean it gets the centre."""
    mean = whole.mean
    if mean.shape[:2] not in ((1, 1), whole.crop):
        mean = cut(mean[None], standard_views(whole.size, whole.crop, 1), whole.crop)[0]
    return replace(whole, mean=mean, size=whole.crop)


def export(scoring: Scoring, out: Path) -> float:
    """Write `out`, and return its largest difference from the engine's probabilities."""
    if out.suffix not in (".onnx", ".pt2"):
        raise InputError(f"{out} must end in .onnx or .pt2")
    if scoring.engine.options.precision == "bf16":
        raise InputError("exports are float32; leave out --precision bf16")
    model, whole = scoring.model, scoring.model.preparation
    model.require_classifier()
    from ..engines.torch import export as exporter

    of_crops = _for_crops(whole)
    about = {
        "classes": [model.name_of(label) for label in range(model.class_count)],
        "input": {
            "layout": EXPORT_LAYOUT,
            "resize_to": list(whole.size),
            "crop": list(whole.crop),
            "resize": str(whole.resize or "caffe"),
        },
    }
    crops = _probes(of_crops.mean, whole.crop, whole.channels)
    with Scoring(replace(model, preparation=of_crops), scoring.engine) as reference:
        wait = reference.scorer(model.scores.blob).start(crops[..., ::-1].copy(), [View(0, 0)])
        expected = model.as_probabilities(wait()[:, 0])
    module = exporter.Standalone(
        model.graph, model.weights, model.scores, of_crops.mean, whole.scale
    )
    convert = exporter.to_onnx if out.suffix == ".onnx" else exporter.to_pt2
    data, run = convert(module, crops[:2], about)
    difference = float(np.max([np.abs(run(crops[:n]) - expected[:n]).max() for n in (1, 3)]))
    if not difference <= TOLERANCE:
        raise InputError(
            f"the export differs from the model by {difference:.1e}, so it was not written"
        )
    with writing(out) as file:
        file.write(data)
    return difference
