"""Exports that need nothing of this package, each checked against the engine before it is kept."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..data.views import View
from ..formats.mean import per_channel
from ..formats.prototxt import render
from ..model.model import TrainedModel
from ..runtime.errors import InputError
from ..runtime.outputs import writing
from .kinds import EXPORT_LAYOUT, MODULE_LAYOUT
from .probes import probes
from .saving import as_module
from .scoring import Scoring

TOLERANCE = 1e-4


def export(scoring: Scoring, out: Path) -> float:
    """Write `out`, and return its largest difference from the engine's probabilities."""
    if out.suffix not in (".onnx", ".pt2", ".safetensors"):
        raise InputError(f"{out} must end in .onnx, .pt2 or .safetensors")
    if out.exists() and not out.is_file():
        raise InputError(f"{out} must be a file, because an export is read back to be checked")
    if scoring.engine.options.precision == "bf16":
        raise InputError("exports are float32; leave out --precision bf16")
    model, whole = scoring.model, scoring.model.preparation
    model.require_classifier()
    of_crops = whole.for_crops()
    about: dict[str, Any] = {
        "classes": [model.name_of(label) for label in range(model.class_count)],
        "input": {
            "layout": EXPORT_LAYOUT,
            "resize_to": list(whole.size),
            "crop": list(whole.crop),
            "resize": str(whole.resize or "caffe"),
        },
    }
    crops = probes(of_crops)
    with Scoring(replace(model, preparation=of_crops), scoring.engine) as reference:
        wait = reference.scorer(model.scores.blob).start(crops[..., ::-1].copy(), [View(0, 0)])
        expected = model.as_probabilities(wait()[:, 0])
    with writing(out) as file:
        run = _write(model, about, crops[:2], out.suffix, file)
        differences = [np.abs(run(crops[:n]) - expected[:n]).max() for n in (1, 3)]
        difference = float(np.max(differences))
        if not difference <= TOLERANCE:
            raise InputError(
                f"the export differs from the model by {difference:.1e}, so it was not written"
            )
    return difference


def _write(
    model: TrainedModel, about: dict[str, Any], example: np.ndarray, suffix: str, file: BinaryIO
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that runs what was written."""
    from ..engines.torch import export as exporter

    if suffix == ".safetensors":
        data, run = _state_dict(model, about)
        file.write(data)
        return run
    taken = model.preparation.for_crops()
    write, reopen = {
        ".onnx": (exporter.write_onnx, exporter.open_onnx),
        ".pt2": (exporter.write_pt2, exporter.open_pt2),
    }[suffix]
    write(
        exporter.Standalone(model.graph, model.weights, model.scores, taken.mean, taken.scale),
        example,
        about,
        file,
    )
    file.flush()
    return reopen(Path(file.name))


def _state_dict(
    model: TrainedModel, about: dict[str, Any]
) -> tuple[bytes, Callable[[np.ndarray], np.ndarray]]:
    """That of `Model.module()`, with the net and its preprocessing. The file's bytes, and a
    function that runs them."""
    from ..engines.torch.classifier import (
        Classifier,
        from_safetensors,
        scores_of,
        to_safetensors,
        weights_of,
    )

    taken, module = model.preparation, as_module(model)
    given = {"layout": MODULE_LAYOUT, "mean_bgr": per_channel(taken.mean), "scale": taken.scale}
    about = about | {"input": about["input"] | given, "deploy": render(model.net)}
    data = to_safetensors(module, {key: json.dumps(value) for key, value in about.items()})
    from_safetensors(module, data)
    graph = model.graph.up_to(model.scores.blob)  # with the softmax that the module leaves out
    whole = Classifier(graph, weights_of(module, graph), taken)
    return data, lambda crops: model.as_probabilities(scores_of(whole, crops))
