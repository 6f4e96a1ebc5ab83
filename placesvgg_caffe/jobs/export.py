"""Exports that need nothing of this package, each checked against the engine before it is kept."""

from pathlib import Path

import numpy as np

from ..data.images import resize
from ..data.views import Size, View, cut, standard_views
from ..model.model import Model
from ..runtime.errors import InputError
from ..runtime.outputs import writing
from .kinds import EXPORT_LAYOUT

TOLERANCE = 1e-4


def _probes(mean: np.ndarray, crop: Size, channels: int) -> np.ndarray:
    """RGB crops from faint to vivid. Plain noise would saturate the softmax and hide any error."""
    rng = np.random.default_rng(0)
    patterns = (resize(rng.standard_normal((9, 9, channels), np.float32), crop) for _ in range(3))
    crops = [mean + contrast * pattern for contrast, pattern in zip((4, 20, 60), patterns)]
    return np.clip(crops, 0, 255).astype(np.uint8)[..., ::-1].copy()


def export(model: Model, out: Path) -> float:
    """Write `out`, and return its largest difference from the engine's probabilities."""
    if out.suffix not in (".onnx", ".pt2"):
        raise InputError(f"{out} must end in .onnx or .pt2")
    if model.compute.precision == "bf16":
        raise InputError("exports are float32; leave out --precision bf16")
    model.require_classifier()
    from ..engine import export as engine

    mean = model.mean
    if mean.shape[:2] not in ((1, 1), model.crop):  # an export sees crops, so it gets the centre
        mean = cut(mean[None], standard_views(model.size, model.crop, 1), model.crop)[0]
    about = {
        "classes": [model.name_of(label) for label in range(model.class_count)],
        "input": {
            "layout": EXPORT_LAYOUT,
            "resize_to": list(model.size),
            "crop": list(model.crop),
        },
    }
    crops = _probes(mean, model.crop, model.channels)
    centred = (crops[..., ::-1] - mean) * np.float32(model.scale)
    expected = model.as_probabilities(model.scorer(model.output)(centred, [View(0, 0)])[:, 0])
    model.close()
    module = engine.Standalone(model.graph, model.weights, model.scores, mean, model.scale)
    convert = engine.to_onnx if out.suffix == ".onnx" else engine.to_pt2
    data, run = convert(module, crops[:2], about)
    difference = float(np.max([np.abs(run(crops[:n]) - expected[:n]).max() for n in (1, 3)]))
    if not difference <= TOLERANCE:
        raise InputError(
            f"the export differs from the model by {difference:.1e}, so it was not written"
        )
    with writing(out) as file:
        file.write(data)
    return difference
