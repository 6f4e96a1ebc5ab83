"""What a run will cost, from its shapes and, in fine-tuning, a moment's timing of the model."""

import logging
import shutil
import time
from contextlib import suppress
from math import ceil, prod
from pathlib import Path

import numpy as np

from ...engines.protocol import Engine, Sharing
from ...engines.torch.training.rules import RULES
from ...model.loading import with_weights
from ...net.building import build_partly
from ...net.solver import read_solver
from ...net.text import read_net
from ...runtime.errors import InputError
from ...runtime.generated import is_unedited
from ...runtime.outputs import existing_parent
from ...vgg.generate import ModelPaths
from ...vgg.recipe import Recipe
from ..scoring import Scoring, Sweep
from .data import Data
from .folder import RunFolder, net_of
from .request import Request
from .tuning import SVM_IMAGES, Tuning, svm_views

_PROCESS = 0.8e9  # bytes, with its libraries
_UNFUSED = 2  # how much slower a training net is than a scoring one, in the forward pass

log = logging.getLogger(__name__)


def say_cost(
    request: Request, run: RunFolder, data: Data, recipe: Recipe, sharing: Sharing, draft: Path
) -> None:
    """Of the models that have no weights yet. `draft` has their files, unedited."""
    left = [name for name, _ in request.models if not run.weights(name).exists()]
    if not left:
        return
    sizes = {net: _snapshots(request, run, net, sharing, draft) for net in set(map(net_of, left))}
    disk = sum(sizes[net_of(name)] for name in left)
    options = request.engine.options
    if request.tuning and not (options.only_plans and options.names_gpus):  # or it is not for here
        seconds, memory = _forecast(
            request.tuning, recipe, sharing.scoring, len(data.train), len(data.val)
        )
        disk += (len(data.train) + len(data.val)) * prod(request.packing.shape)
        log.info(
            f"Fine-tuning will take about {_duration(seconds * len(left))}, {_gigabytes(memory)} "
            f"of memory and {_gigabytes(disk)} of disk"
        )
    else:
        advice = "" if request.keep else ". --keep-snapshots N keeps only the last N of each"
        trainings = f"{len(left)} trainings" if len(left) > 1 else "one training"
        log.info(f"The snapshots of {trainings} will take about {_gigabytes(disk)} of disk{advice}")
    free = shutil.disk_usage(existing_parent(run.snapshots(left[0]) / "any")).free
    if disk > free:
        log.warning(f"The disk of {run.path} has only {_gigabytes(free)} free")


def _snapshots(request: Request, run: RunFolder, net: str, sharing: Sharing, draft: Path) -> int:
    """The bytes that one training leaves."""
    paths = ModelPaths.standard(net)
    own = run.path / paths.solver(sharing.dialect)
    is_edited = own.is_file() and not is_unedited(own)
    spec = read_solver(draft / paths.solver(sharing.dialect), draft).spec
    if is_edited:
        with suppress(InputError):  # a slip is reported later
            spec = read_solver(own, run.path).spec
    count = ceil(spec.max_iter / spec.snapshot) if spec.snapshot else 1
    rule = RULES.get(spec.type.upper(), RULES["SGD"])
    weights = 4 * build_partly(read_net(draft / paths.deploy), net).parameter_count
    # A start, or the folded weights, are one more copy.
    has_copy = request.start_of(net) or request.recipe.modern or request.tuning
    return weights * (min(count, request.keep or count) * (1 + rule.histories) + bool(has_copy))


def _gigabytes(size: float) -> str:
    return f"{max(size / 1e9, 0.1):,.1f} GB"


def _seconds_an_image(scoring: Scoring, views: int) -> float:
    model = scoring.model
    image = np.zeros((*model.preparation.size, model.preparation.channels), np.uint8)
    batch = [image] * (2 if views > 1 else 8)
    for _ in range(2):  # the first one warms up
        start = time.perf_counter()
        list(scoring.values([(batch, None)], model.scores.blob, Sweep(views)))
    return (time.perf_counter() - start) / len(batch)


def _forecast(
    tuning: Tuning, recipe: Recipe, engine: Engine, train: int, val: int
) -> tuple[float, float]:
    """The seconds and the memory of one fine-tuning."""
    graph = build_partly(tuning.deploy(recipe.classes), "the fine-tuned net")
    schedule = recipe.schedule_for(deepened=False)
    lowest = next((n for n, x in enumerate(graph.layers) if any(p.lr_mult for p in x.params)), 0)
    learning = graph.layers[lowest:]
    work = sum(layer.work for layer in graph.layers)
    share = sum(layer.work for layer in learning) / max(1, work)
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
    return total, memory


def _duration(seconds: float) -> str:
    if seconds < 90:
        return "a minute"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
