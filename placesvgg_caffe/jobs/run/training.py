"""Bringing one model of a run to the end of its schedule, with as little training as will do."""

import logging
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from ...data.classes import same_classes
from ...data.copies import copied_records
from ...data.records import Records
from ...data.run_inputs import RunInputs, open_run
from ...engines.protocol import Sharing
from ...engines.tasks import Training
from ...formats import wire
from ...formats.weights import record_pieces
from ...model.provenance import Provenance, identity_of
from ...net.solver import SolverFile, read_solver
from ...runtime import machine, outputs
from ...runtime.errors import InputError
from ...vgg.generate import ModelPaths
from ..recording import lineage_of, preparation_of, start_of
from ..series import Series
from ..train import inspect, train
from . import format1, nets, salvage
from .folder import RunFolder
from .linking import provide_weights, retire_weights
from .publishing import withdraw

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """Where a model's first weights come from."""

    identity: str
    make: Callable[[Path], Path]  # given a name in the snapshot folder, returns the file


@dataclass(frozen=True)
class Work:
    """Where and how a run's models are trained."""

    run: RunFolder
    sharing: Sharing
    command: str
    keep: int | None  # how many of each training's last snapshots; None is all


def finish_training(
    work: Work,
    name: str,
    start: Start | None,
    instead: Callable[[Path], Path] = lambda final: final,
) -> None:
    """`instead` may give other weights for the model's folder than the last snapshot."""
    run, sharing = work.run, work.sharing
    solver = read_solver(run.path / ModelPaths.standard(name).solver(sharing.dialect), run.path)
    _require_final_snapshot(run, name, solver)
    inputs, engine = open_run(solver, (), None), sharing.training
    if not inputs.train.feeds:
        inputs.train.graph.require_supported()
        raise InputError(f"{solver.train.origin}: training needs a Data or ImageData layer")
    _require_unseen_validation(run, inputs)
    first = start.identity if start else start_of(inputs.weight_files)
    options = engine.options
    plan = lineage_of(inputs, options.engine, engine.processes(), options.precision, first)
    preparation, series = preparation_of(inputs), Series.of(solver)
    with series.locked():
        found = salvage.furthest(run, name, series, plan)
        is_finished = found is not None and found.iteration == solver.spec.max_iter
        nets.follow_training(run.deploy(name), inputs, preparation)
        if found and is_finished:
            final = salvage.bring_home(run, name, series, found).weights
            log.info(f"Reusing {final}")
        else:
            final = _train(work, name, solver, start, found)
        if found and is_finished:
            _renew_record(run, name, final, found.record, preparation)
        provide_weights(run, name, instead(final), inputs.train.graph)
        if work.keep:
            series.prune(work.keep, solver.spec.max_iter)


def _train(
    work: Work,
    name: str,
    solver: SolverFile,
    start: Start | None,
    found: salvage.Snapshot | None,
) -> Path:
    run, sharing, series = work.run, work.sharing, Series.of(solver)
    first = [start.make(run.snapshots(name) / "start.caffemodel")] if start and not found else []
    training = Training(
        solver.path, first, found.state if found else None, base=run.path, keep=work.keep
    )
    # Check first and move afterwards, so that a slip in an edit leaves the run as it was.
    inspect(training, sharing.training)[1].raise_errors()
    retire_weights(run, name)
    withdraw(run)
    if found:
        state = salvage.bring_home(run, name, series, found).state
        training = replace(training, snapshot=state)
        log.info(f"Resuming {name} from {state}")
    else:
        salvage.shelve(run, name, series)
    log.info(f"Training {name}; its log is {solver.log_path}")
    began = time.monotonic()
    devices = train(training, sharing.training)
    final = series.weights(solver.spec.max_iter)
    run.record["trainings"][identity_of(final)] = {
        "command": work.command,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": None if found else round(time.monotonic() - began, 1),
        "versions": machine.versions(),
        "hardware": machine.hardware() | {"devices": devices},
    }
    run.save()
    return final


def _require_final_snapshot(run: RunFolder, name: str, solver: SolverFile) -> None:
    spec, folder = solver.spec, run.snapshots(name)
    if not Series.of(solver).folder.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"{solver.path}: in a run, snapshot_prefix must stay in {folder.relative_to(run.path)}"
        )
    is_due = spec.snapshot and spec.max_iter and spec.max_iter % spec.snapshot == 0
    if not (spec.snapshot_after_train or is_due) or solver.writes_hdf5:
        raise InputError(
            f"{solver.path}: a run needs a caffemodel of its last iteration. Remove "
            "snapshot_after_train and snapshot_format"
        )


def _require_unseen_validation(run: RunFolder, inputs: RunInputs) -> None:
    """The run's own databases were compared already, but an edited net may read another."""
    source = inputs.train.feeds[0][1].source
    if not isinstance(source, Records) or source.origin.samefile(run.database("train")):
        return
    if copies := copied_records(source, Records(run.database("val"))):
        raise InputError(
            f"{inputs.train.graph.origin} trains on {source.origin}, which holds {len(copies):,} "
            "of the run's validation images"
        )


def _renew_record(
    run: RunFolder, name: str, final: Path, record: Provenance, now: Provenance
) -> None:
    """Class names and held-out images can change without changing a weight."""
    is_renamed = now.classes and record.classes and not same_classes(now.classes, record.classes)
    if record.identity is None:
        if is_renamed and now.classes:
            format1.rename_classes(run, name, now.classes)
    elif is_renamed or now.held_out != record.held_out:
        renewed = replace(now, lineage=record.lineage, identity=record.identity)
        if record.folded_from:
            renewed = replace(renewed, net=record.net, folded_from=record.folded_from)
        if final != run.weights(name):
            retire_weights(run, name)  # or it would pass for the only copy of other weights
        with final.open("rb") as earlier, outputs.writing(final, durable=True) as file:
            shutil.copyfileobj(earlier, file)
            wire.put(file, record_pieces(renewed.as_record()))
