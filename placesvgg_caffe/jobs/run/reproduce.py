"""From a folder of photographs to the table of results."""

import logging
import shlex
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...data.pack import PackOptions
from ...formats.mean import per_channel
from ...formats.solver import read_solver
from ...model.model import Model
from ...options import Compute
from ...runtime.errors import InputError
from ...runtime.files import write_json
from ...runtime.generated import write_generated
from ...vgg.generate import ModelPaths, model_files, vgg_files
from ...vgg.nets import with_new_classes
from ...vgg.recipe import Recipe
from ...vgg.transplant import transplant
from ..report import write_report
from ..train import Training, caffe_command
from ..transfer import open_transfer_set
from . import databases
from .devices import Setup, set_up
from .folder import RunFolder, digest, fingerprint
from .stages import Stages, Start

FINE_TUNED = "finetuned"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    data: Path
    out: Path
    recipe: Recipe
    title: str  # what the report calls the recipe
    depths: Sequence[int] = (11, 13, 16)
    transfer: Sequence[Path] = ()
    compute: Compute = Compute()
    gpus: int | None = None
    encode: str | None = None
    trained: Model | None = None  # fine-tune this instead of training the paper's nets
    synthetic: bool = False


@dataclass(frozen=True)
class _Member:
    name: str
    files: dict[Path, str]
    start: Callable[[], Start] | None = None  # called once the models before it are trained
    reported: bool = True


def _open(request: Request, dry_run: bool = False) -> tuple[databases.Data, Setup]:
    recipe, trained = request.recipe, request.trained
    if trained:
        if trained.channels != 3 or len(set(trained.crop)) > 1 or len(set(trained.size)) > 1:
            raise InputError("fine-tuning needs a net for square colour images")
        size, crop = trained.size[0], trained.crop[0]
        mean = per_channel(trained.mean)
        recipe = replace(
            recipe,
            size=size,
            crop=crop,
            crop_sides=(size, crop, round(size * 0.75)),
            mean=mean * (3 // len(mean)),
            scale=trained.scale,
            gpus=1,
        )
    data = databases.open_data(request.data, recipe.size, recipe.seed)
    recipe = replace(recipe, classes=data.class_count, val_images=len(data.val))
    recipe = recipe.fine_tuning(len(data.train)) if trained else recipe
    return data, set_up(recipe, request.compute, request.gpus, dry_run)


def _members(
    request: Request, run: RunFolder, recipe: Recipe, classes: list[str] | None
) -> list[_Member]:
    if trained := request.trained:
        deploy = with_new_classes(trained.graph, trained.output, recipe.classes)
        paths, schedule = ModelPaths.standard(FINE_TUNED), recipe.schedule_for(deepened=False)
        files = model_files(paths, deploy, recipe, schedule, classes)
        given = trained.weights_path
        return [_Member(FINE_TUNED, files, lambda: Start(digest(given), lambda _: given))]

    def deepened(name: str) -> Callable[[], Start]:
        def make(out: Path) -> Path:
            identity = recipe.deepen == "identity"
            rows = transplant(
                run.weights("vgg11"), run.deploy(name), out, identity=identity, seed=recipe.seed
            )
            copied = sum(row.origin == "copied" for row in rows)
            log.info(f"Transplanted {copied} of {name}'s {len(rows)} layers from vgg11")
            return out

        return lambda: Start(
            [digest(run.weights("vgg11")), digest(run.deploy(name)), recipe.deepen], make
        )

    return [
        _Member(
            f"vgg{depth}",
            vgg_files(depth, recipe, classes),
            deepened(f"vgg{depth}") if depth > 11 else None,
            reported=depth in request.depths,
        )
        for depth in sorted({11, *request.depths})
    ]


def reproduce(request: Request) -> dict[str, Any]:
    """Run every stage that is not already done, and return what results.json holds."""
    data, setup = _open(request)
    transfers = {folder.resolve().name: open_transfer_set(folder) for folder in request.transfer}
    if len(transfers) < len(request.transfer):
        raise InputError("two --transfer folders have the same name, which results go by")
    run, recipe = RunFolder(request.out), setup.recipe
    with run.claimed():
        log.info(
            f"{request.data} ({data.layout}): {len(data.train):,} training and {len(data.val):,} "
            f"validation images in {recipe.classes} classes"
        )
        options = PackOptions(recipe.size, request.encode, seed=recipe.seed, overwrite=True)
        databases.provide(run, data, options)
        if not request.trained:
            recipe = replace(recipe, mean=databases.mean_of(run))
        members = _members(request, run, recipe, data.train.classes)
        about = {
            "recipe": request.title,
            "data": request.data.resolve().name,
            "synthetic": request.synthetic,
            "classes": recipe.classes,
            "class_names": data.train.classes,
            "train_images": len(data.train),
            "val_images": len(data.val),
            "engine": setup.training.engine,
        }
        contents = [databases.content_of(run, split) for split in databases.SPLITS]
        _forget_others(run, fingerprint(recipe, contents, about, setup.training.precision), about)
        for member in members:
            stages = Stages(run, setup, member.name)
            stages.generate(member.files)
            if stages.train(member.start() if member.start else None):
                # Models that began from this one's earlier weights no longer belong in the table.
                stale = list(run.record["models"]) if member is members[0] else [member.name]
                for name in stale:
                    run.record["models"].pop(name, None)
            if member.reported:
                run.record["models"][member.name] = stages.measure(transfers)
            _publish(run)
        write_report([run.path], run.report)
    return read_results(run)


def _forget_others(run: RunFolder, basis: str, about: dict[str, Any]) -> None:
    """Results from an earlier call stay in the table only while data and recipe are the same."""
    if run.record.get("basis") != basis:
        run.record |= {"basis": basis, "about": about, "models": {}}
        run.report.unlink(missing_ok=True)
        _publish(run)


def read_results(run: RunFolder) -> dict[str, Any]:
    return dict(sorted(run.record["models"].items()))


def _publish(run: RunFolder) -> None:
    run.save()
    write_json(run.results, read_results(run))


def dry_run(request: Request) -> list[str]:
    """The training commands that `reproduce` would run. Nothing is written to its folder."""
    data, setup = _open(request, dry_run=True)
    lines = [f"cd {shlex.quote(str(request.out))}"]
    with tempfile.TemporaryDirectory() as scratch:
        run = RunFolder(Path(scratch))
        for member in _members(request, run, setup.recipe, data.train.classes):
            write_generated(run.path, member.files)
            paths = ModelPaths.standard(member.name)
            solver, first = paths.solver(setup.dialect), paths.snapshots / "start.caffemodel"
            command = ["placesvgg", "train", f"--solver={solver}"]
            if setup.training.engine == "caffe":
                parsed = read_solver(run.path / solver, run.path)
                command = caffe_command(parsed, Training(parsed.path), setup.training)
            elif gpus := setup.training.gpu_numbers():
                command.append(f"--gpu={','.join(map(str, gpus))}")
            first = request.trained.weights_path.absolute() if request.trained else first
            lines.append(shlex.join(command + [f"--weights={first}"] * bool(member.start)))
    return lines
