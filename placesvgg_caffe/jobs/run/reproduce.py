"""From a folder of photographs to the table of results."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...engines.protocol import Sharing
from ...engines.tasks import Training
from ...net.solver import read_solver
from ...runtime import outputs
from ...runtime.errors import InputError
from ...runtime.inputs import is_input, protected
from ...vgg.generate import ModelPaths
from ...vgg.recipe import Recipe
from ...vgg.transplant import Transplant, transplant
from ..opening import held_out_by, refuse_trained_images
from ..series import Series
from ..transfer import TransferSet, open_transfer_set
from . import format1, nets, seeds
from .cost import say_cost
from .data import Data, mean_of, open_data, provide
from .deploying import follow_training_net
from .describing import Method, describe_training, method_of, title_of
from .folder import FINE_TUNED, RunFolder, net_of
from .index import claimed_run, provenance_in, read_run
from .measuring import measure
from .publishing import publish, publish_with_page
from .request import Request
from .training import Start, Work, finish_training
from .tuning import Tuner, Tuning, predates_heads

log = logging.getLogger(__name__)


def _in_run(request: Request, run: RunFolder) -> Request:
    """With what depends on the run's past."""
    request = replace(request, packing_seed=seeds.settle_packing(run, request.seeds))
    if not request.trained:
        return request
    head = request.head or ("new" if predates_heads(run) else "svm")
    return replace(request, tuning=Tuning(request.trained, head))


def _open_data(request: Request, run: RunFolder) -> Data:
    """Weights that were trained on this folder already must not be validated on those images."""
    parent = request.trained
    held_out = partial(held_out_by, parent) if parent else None
    data = open_data(run, request.data, request.packing, held_out)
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


def _start(request: Request, run: RunFolder, name: str, seed: int) -> Start | None:
    if not (source := request.start_of(name)):
        return None
    identity = request.recipe.deepen == "identity"
    plan = Transplant(run.weights(source), run.deploy(name), identity=identity, seed=seed)

    def make(out: Path) -> Path:
        rows = transplant(plan, provenance_in(run, plan.source), out, overwrite=True)
        copied = sum(row.origin == "copied" for row in rows)
        log.info(f"Transplanted {copied} of {name}'s {len(rows)} layers from {source}")
        return out

    return Start(plan.key(), make)


def _require_inputs_apart(request: Request, run: RunFolder) -> None:
    for name, _ in request.models:
        files = [run.path / place for place in ModelPaths.standard(name).files()]
        if used := next(filter(is_input, [*files, run.weights(name), run.snapshots(name)]), None):
            raise InputError(
                f"{used} is an input of this command, but the run in {run.path} would replace it. "
                "Choose another --out"
            )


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
        # Whatever can fail without the databases must fail before the run is touched.
        request = _in_run(request, run)
        sharing, data = request.share(), _open_data(request, run)
        _require_inputs_apart(request, run)
        recipe = request.fitted(request.recipe, data, sharing)
        with request.drafted(recipe, data) as draft:
            say_cost(request, run, data, recipe, sharing, draft)
        if trained:
            format1.recognise(run, FINE_TUNED, given=trained.weights_path)
        run.save()
        try:
            _run_stages(request, Work(run, sharing, request.command, request.keep), data, transfers)
        except BaseException:
            with suppress(InputError, OSError):  # the first failure is the one to report
                if run.record["about"]:
                    publish_with_page(run)
            raise
        return publish_with_page(run)


def _run_stages(
    request: Request, work: Work, data: Data, transfers: dict[str, TransferSet]
) -> None:
    run, sharing = work.run, work.sharing
    data = provide(run, data, request.packing)
    recipe, usual = (request.fitted(x, data, sharing) for x in (request.recipe, request.usual))
    if not request.trained:
        recipe, usual = (replace(x, mean=mean_of(run)) for x in (recipe, usual))
    _note_data(request, run, data)
    _generate(request, run, recipe, data, sharing)
    with request.drafted(replace(usual, stretch=recipe.stretch), data) as draft:
        methods = {
            net: method_of(request, net, run.path, draft, sharing.dialect)
            for net in request.reported
        }
    run.record["about"]["recipe"] = title_of(request, methods)
    run.save()
    for name, seed in () if request.only_prepares else request.models:
        if name != net_of(name):
            seeds.follow_first(run, name, seed, sharing.dialect)
        _train_and_measure(request, work, name, seed, recipe, methods.get(net_of(name)), transfers)


def _note_data(request: Request, run: RunFolder, data: Data) -> None:
    is_earlier = predates_heads(run) and not request.head
    run.record["about"] = {
        "recipe": "Unchecked files",  # until they have been read
        "preset": None if request.trained else request.recipe.preset,
        "data": request.data.resolve().name,
        "synthetic": request.synthetic,
        "classes": data.class_count,
        "class_names": data.train.classes,
        "train_images": len(data.train),
        "val_images": len(data.val),
        "engine": request.engine.options.engine,
        "command": request.command,
    }
    if request.tuning and not is_earlier:
        run.record["about"]["head"] = request.tuning.head
    log.info(
        f"{len(data.train):,} training and {len(data.val):,} validation images in "
        f"{data.class_count} classes"
    )


def _generate(
    request: Request, run: RunFolder, recipe: Recipe, data: Data, sharing: Sharing
) -> None:
    basis: dict[str, Any] = {"classes": data.train.classes, "val_images": len(data.val)}
    given, seed = request.trained.weights_path if request.trained else None, request.seeds[0]
    publish(run)
    for net in request.nets:
        render = partial(request.files, net, recipe)
        # Both the files that are there and those that come back may be what format 1 trained with.
        format1.recognise(run, net, render(seed, **basis), given)
        nets.generate(run, net, render, basis, seed)
        format1.recognise(run, net, render(seed, **basis), given)
        generated = render(seed, **run.stages[f"generate {net}"]["basis"])
        follow_training_net(run, net, sharing.dialect, generated[ModelPaths.standard(net).deploy])
        seeds.require_first_seed(run, net, request.seeds, sharing.dialect)
    for net in request.reported:
        run.stages[f"seeds {net}"] = {"names": seeds.names_of(net, request.seeds)}


def _train_and_measure(
    request: Request,
    work: Work,
    name: str,
    seed: int,
    recipe: Recipe,
    method: Method | None,
    transfers: dict[str, TransferSet],
) -> None:
    """Without a `method`, the model is only a start for others."""
    run = work.run
    publish(run)
    tuner = Tuner(work, name, request.tuning, recipe) if request.tuning else None
    if tuner:
        tuner.train()
    else:
        finish_training(work, name, _start(request, run, name, seed))
    publish(run)
    if not method:
        return
    used = nets.seed_in(run.path / ModelPaths.standard(name).solver(work.sharing.dialect))
    training = describe_training(request, run, name, used, method)
    measure(run, name, work.sharing.scoring, transfers, training)
    if tuner and tuner.falls_back():
        measure(run, name, work.sharing.scoring, transfers, training)


def dry_run(request: Request) -> list[str]:
    """The training commands that `reproduce` would run. Nothing is written to its folder."""
    run = read_run(request.out)
    request = _in_run(request, run)
    sharing, data = request.share(), _open_data(request, run)
    recipe = request.fitted(request.recipe, data, sharing)
    lines = [f"cd {shlex.quote(str(request.out))}"]
    with request.drafted(recipe, data) as draft:
        say_cost(request, run, data, recipe, sharing, draft)
        for name, seed in request.models:
            paths = ModelPaths.standard(name)
            file = draft / paths.solver(sharing.dialect)
            if name != net_of(name):
                outputs.write_text(file, seeds.further_solver(draft, name, seed, sharing.dialect))
            weights = []
            if request.tuning and not request.tuning.starts_from_svm:
                weights.append(request.tuning.given.weights_path)
            elif request.tuning or request.start_of(name):
                owner = ModelPaths.standard(FINE_TUNED) if request.tuning else paths
                weights.append(draft / owner.snapshots / "start.caffemodel")
            training = Training(file, weights, keep=request.keep)
            lines.append(shlex.join(sharing.training.command(read_solver(file, draft), training)))
    return lines
