"""From a folder of photographs to the table of results."""

import logging
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...data.pack import PackOptions
from ...engines.protocol import Engine
from ...engines.tasks import Training
from ...model.model import TrainedModel
from ...net.solver import read_solver
from ...runtime.errors import InputError
from ...runtime.generated import write_generated
from ...runtime.inputs import is_input, protected
from ...vgg.generate import ModelPaths, model_files, vgg_files
from ...vgg.recipe import Recipe
from ...vgg.transplant import Transplant, transplant
from ..opening import held_out_by, refuse_trained_images
from ..series import Series
from ..transfer import TransferSet, open_transfer_set
from . import format1, nets
from .cost import forecast
from .data import Data, mean_of, open_data, provide
from .devices import Setup, set_up
from .folder import RunFolder
from .index import claimed_run, provenance_in, read_run
from .measuring import measure
from .publishing import publish, publish_with_page
from .training import Start, finish_training
from .tuning import FINE_TUNED, Tuner, Tuning, predates_heads

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    data: Path
    out: Path
    recipe: Recipe
    title: str  # what the report calls the recipe
    engine: Engine
    depths: Sequence[int] = (11, 13, 16)
    transfer: Sequence[Path] = ()
    gpus: int | None = None
    encode: str | None = None
    skip_bad: bool = False
    trained: TrainedModel | None = None  # fine-tune this instead of training the paper's nets
    head: str | None = None  # of the fine-tuned net, if the user chose one
    tuning: Tuning | None = None  # the run settles this
    synthetic: bool = False

    @property
    def models(self) -> list[str]:
        """In the order of training. VGG-11 is needed whether or not it is asked for."""
        return [FINE_TUNED] if self.trained else [f"vgg{n}" for n in sorted({11, *self.depths})]

    def reports(self, name: str) -> bool:
        return name in (FINE_TUNED, *(f"vgg{depth}" for depth in self.depths))


def _in_run(request: Request, run: RunFolder) -> Request:
    """With its fine-tuning settled."""
    if not request.trained:
        return request
    head = request.head or ("new" if predates_heads(run) else "svm")
    return replace(request, tuning=Tuning(request.trained, head))


def _pack_options(request: Request) -> PackOptions:
    recipe = request.recipe
    options = PackOptions(
        recipe.size, request.encode, seed=recipe.seed, skip_bad=request.skip_bad, overwrite=True
    )
    return request.tuning.packing(options) if request.tuning else options


def _open_data(request: Request, run: RunFolder) -> Data:
    """Weights that were trained on this folder already must not be validated on those images."""
    parent = request.trained
    held_out = partial(held_out_by, parent) if parent else None
    data = open_data(run, request.data, _pack_options(request), held_out)
    if parent:
        refuse_trained_images(parent, data.val)
    return data


@contextmanager
def _no_other_training(run: RunFolder) -> Iterator[None]:
    """A `train` by hand reads the databases and the nets that the run is about to change."""
    with ExitStack() as locks:
        for path in sorted((run.path / "solvers").glob("*.prototxt")):
            try:
                series = Series.of(read_solver(path, run.path))
            except InputError:
                continue
            if series.folder.is_dir():
                locks.enter_context(series.locked())
        yield


def _set_up(request: Request, data: Data) -> Setup:
    recipe = replace(request.recipe, classes=data.class_count, val_images=len(data.val))
    if request.tuning:
        recipe = request.tuning.recipe(recipe, data.train)
    return set_up(recipe, request.engine, request.gpus)


def _files(
    request: Request, name: str, recipe: Recipe, classes: list[str] | None, val_images: int
) -> dict[Path, str]:
    recipe = replace(recipe, val_images=val_images)
    if request.tuning:
        deploy = request.tuning.deploy(recipe.classes)
        schedule = recipe.schedule_for(deepened=False)
        return model_files(ModelPaths.standard(name), deploy, recipe, schedule, classes)
    return vgg_files(int(name.removeprefix("vgg")), recipe, classes)


def _start(run: RunFolder, name: str, recipe: Recipe) -> Start | None:
    if name == "vgg11":
        return None
    identity = recipe.deepen == "identity"
    plan = Transplant(run.weights("vgg11"), run.deploy(name), identity=identity, seed=recipe.seed)

    def make(out: Path) -> Path:
        rows = transplant(plan, provenance_in(run, plan.source), out, overwrite=True)
        copied = sum(row.origin == "copied" for row in rows)
        log.info(f"Transplanted {copied} of {name}'s {len(rows)} layers from vgg11")
        return out

    return Start(plan.key(), make)


def _check(request: Request, run: RunFolder, data: Data) -> None:
    """Whatever can fail without the databases must fail before the run is touched."""
    recipe = _set_up(request, data).recipe
    for name in request.models:
        files = _files(request, name, recipe, data.train.classes, len(data.val))
        own = [*(run.path / place for place in files), run.weights(name), run.snapshots(name)]
        if used := next(filter(is_input, own), None):
            raise InputError(
                f"{used} is an input of this command, but the run in {run.path} would replace it. "
                "Choose another --out"
            )


def _say_cost(request: Request, data: Data) -> None:
    is_for_here = not (request.engine.options.only_plans and request.engine.options.names_gpus)
    if request.tuning and is_for_here:
        setup, sizes = _set_up(request, data), (len(data.train), len(data.val))
        log.info(forecast(request.tuning, setup.recipe, setup.sharing.scoring, *sizes))


def reproduce(request: Request) -> dict[str, Any]:
    """Run every stage that is not already done, and return what results.json holds."""
    transfers = {
        folder.resolve().name: open_transfer_set(folder, needs_split=True)
        for folder in request.transfer
    }
    if len(transfers) < len(request.transfer):
        raise InputError("two --transfer folders have the same name, which results go by")
    trained = request.trained
    given = [Path(trained.graph.origin), trained.weights_path] if trained else []
    with claimed_run(request.out) as run, protected(given), _no_other_training(run):
        request = _in_run(request, run)
        data = _open_data(request, run)
        _check(request, run, data)
        if not run.weights(FINE_TUNED).exists():
            _say_cost(request, data)
        if trained:
            format1.recognise(run, FINE_TUNED, given=trained.weights_path)
        run.save()
        try:
            _run_stages(request, run, data, transfers)
        except BaseException:
            with suppress(InputError, OSError):  # the first failure is the one to report
                if run.record["about"]:
                    publish_with_page(run)
            raise
        return publish_with_page(run)


def _run_stages(
    request: Request, run: RunFolder, data: Data, transfers: dict[str, TransferSet]
) -> None:
    data = provide(run, data, _pack_options(request))
    setup = _set_up(request, data)
    recipe = setup.recipe if request.trained else replace(setup.recipe, mean=mean_of(run))
    is_earlier = predates_heads(run) and not request.head
    run.record["about"] = {
        "recipe": request.title,
        "data": request.data.resolve().name,
        "synthetic": request.synthetic,
        "classes": recipe.classes,
        "class_names": data.train.classes,
        "train_images": len(data.train),
        "val_images": len(data.val),
        "engine": request.engine.options.engine,
    }
    if request.tuning and not is_earlier:
        run.record["about"]["head"] = request.tuning.head
    log.info(
        f"{len(data.train):,} training and {len(data.val):,} validation images in "
        f"{recipe.classes} classes"
    )
    basis: dict[str, Any] = {"classes": data.train.classes, "val_images": len(data.val)}
    given = request.trained.weights_path if request.trained else None
    for name in request.models:
        render = partial(_files, request, name, recipe)
        publish(run)
        # Both the files that are there and those that come back may be what format 1 trained with.
        format1.recognise(run, name, render(**basis), given)
        nets.generate(run, name, render, basis)
        format1.recognise(run, name, render(**basis), given)
        tuner = Tuner(run, request.tuning, recipe, setup.sharing) if request.tuning else None
        if tuner:
            tuner.train()
        else:
            finish_training(run, setup.sharing, name, _start(run, name, recipe))
        publish(run)
        if request.reports(name):
            measure(run, name, setup.sharing.scoring, transfers)
        if tuner and tuner.falls_back():
            measure(run, name, setup.sharing.scoring, transfers)


def dry_run(request: Request) -> list[str]:
    """The training commands that `reproduce` would run. Nothing is written to its folder."""
    run = read_run(request.out)
    request = _in_run(request, run)
    data = _open_data(request, run)
    _say_cost(request, data)
    setup = _set_up(request, data)
    lines = [f"cd {shlex.quote(str(request.out))}"]
    with tempfile.TemporaryDirectory() as scratch:
        for name in request.models:
            files = _files(request, name, setup.recipe, data.train.classes, len(data.val))
            write_generated(Path(scratch), files)
            paths = ModelPaths.standard(name)
            solver = read_solver(Path(scratch) / paths.solver(setup.sharing.dialect), Path(scratch))
            weights = []
            if request.tuning and not request.tuning.starts_from_svm:
                weights.append(request.tuning.given.weights_path)
            elif name != "vgg11":
                weights.append(solver.base / paths.snapshots / "start.caffemodel")
            command = setup.sharing.training.command(solver, Training(solver.path, weights))
            lines.append(shlex.join(command))
    return lines
