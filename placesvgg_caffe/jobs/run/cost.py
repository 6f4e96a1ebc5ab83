"""What a fine-tuning will cost, from its shapes and a moment's timing of the given model."""

import time
from math import ceil, prod

import numpy as np

from ...engines.protocol import Engine
from ...model.loading import with_weights
from ...net.building import build_partly
from ...vgg.recipe import Recipe
from ...vgg.tuning import work_of
from ..scoring import Scoring, Sweep
from .tuning import SVM_IMAGES, Tuning, svm_views

_PROCESS = 0.8e9  # bytes, with its libraries
_UNFUSED = 2  # how much slower a training net is than a scoring one, in the forward pass


def _seconds_an_image(scoring: Scoring, views: int) -> float:
    model = scoring.model
    image = np.zeros((*model.preparation.size, model.preparation.channels), np.uint8)
    batch = [image] * (2 if views > 1 else 8)
    for _ in range(2):  # the first one warms up
        start = time.perf_counter()
        list(scoring.values([(batch, None)], model.scores.blob, Sweep(views)))
    return (time.perf_counter() - start) / len(batch)


def forecast(tuning: Tuning, recipe: Recipe, engine: Engine, train: int, val: int) -> str:
    graph = build_partly(tuning.deploy(recipe.classes), "the fine-tuned net")
    schedule = recipe.schedule_for(deepened=False)
    lowest = next((n for n, x in enumerate(graph.layers) if any(p.lr_mult for p in x.params)), 0)
    learning = graph.layers[lowest:]
    share = sum(map(work_of, learning)) / max(1, sum(map(work_of, graph.layers)))
    with Scoring(with_weights(tuning.given), engine) as scoring:
        seconds = {views: _seconds_an_image(scoring, views) for views in (1, 10)}

    passes = schedule.max_iter * recipe.batch * (1 + 2 * share)
    passes += val * (schedule.max_iter // schedule.test_interval)
    total = passes * seconds[1] * _UNFUSED + val * seconds[10]
    if tuning.starts_from_svm:
        total += min(train, SVM_IMAGES) * seconds[svm_views(train)] + val * seconds[10]

    weights = 4 * graph.parameter_count
    learned = 4 * sum(prod(param.shape) for param in graph.params if param.lr_mult)
    kept = sum(prod(shape[1:]) for layer in learning for shape in layer.outputs)
    largest = max(prod(shape[1:]) for shape in graph.shapes.values())
    # The weights and their history; gradients, twice; and the blobs of one pass.
    memory = _PROCESS + 3 * weights + 2 * learned + 4 * recipe.batch_size * (kept + 4 * largest)

    snapshots = ceil(schedule.max_iter / schedule.snapshot)
    image = prod(tuning.given.preparation.size) * tuning.given.preparation.channels
    disk = (2 * snapshots + tuning.starts_from_svm) * weights + (train + val) * image
    return (
        f"Fine-tuning will take about {_duration(total)}, {memory / 1e9:.1f} GB of memory and "
        f"{max(disk / 1e9, 0.1):.1f} GB of disk"
    )


def _duration(seconds: float) -> str:
    if seconds < 90:
        return "a minute"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
