"""Training a solver on either engine."""

import io
import logging
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..data.label_files import classes_text
from ..data.run_inputs import RunInputs, open_run
from ..formats import wire
from ..formats.dialects import Dialect
from ..formats.log import CaffeFormatter, snapshot_line, solver_log
from ..formats.provenance import Provenance
from ..formats.schema import choice
from ..formats.solver import SolverFile, read_solver
from ..formats.solverstate import write_state
from ..formats.weights import read_weights
from ..options import Compute
from ..pycaffe import install, launch
from ..runtime import cluster, outputs
from ..runtime.errors import InputError
from ..runtime.inputs import protected
from ..runtime.signals import Effects
from .check import Findings, check_run
from .opening import provenance_of
from .recording import lineage_of, preparation_of, start_of
from .series import Series


@dataclass(frozen=True)
class Training:
    solver: Path
    weights: Sequence[Path] = ()
    snapshot: Path | None = None
    base: Path | None = None  # the folder that the solver's paths are relative to, if known
    effects: Effects = Effects()
    on_start: Callable[[], None] = lambda: None  # called once earlier snapshots are out of the way


def inspect(
    training: Training, compute: Compute, dialect: Dialect | None = None
) -> tuple[RunInputs, Findings]:
    """Open a run and check it for the engine that would run it, or for a Caffe of `dialect`."""
    solver = read_solver(training.solver, training.base)
    run = open_run(solver, training.weights, training.snapshot)
    installed = compute.engine == "caffe" and not dialect
    dialect = install.find_caffe().dialect if installed else dialect
    found = check_run(run, solver.replicas(compute.processes()), dialect)
    if installed and not found.errors:
        _plan(solver, compute)
    return run, found


def train(training: Training, compute: Compute) -> None:
    if compute.engine == "caffe":
        _train_in_caffe(training, compute)
        return
    from ..engine import device, distributed, solver

    with cluster.ranks(compute.processes(), _arguments(training, compute), training.base) as place:
        run, found = inspect(training, replace(compute, ranks=place.size))
        found.raise_errors()
        spec = run.solver.spec
        where = device.choose_device(
            compute.gpu_numbers(),
            place.local_rank,
            listed=spec.device_id,
            cpu=choice(spec, "solver_mode") == "CPU",
        )
        precision = compute.precision or device.fastest_precision(where)
        record = _record(run, compute.engine, place.size, precision)
        with (
            distributed.join(place, where.type == "cuda") as group,
            _session(run, found, training) if place.rank == 0 else nullcontext(),
        ):
            dtype = device.choose_dtype(precision)
            solver.solve(run, record, group, where, dtype, training.effects)


def _record(run: RunInputs, engine: str, processes: int, precision: str) -> Provenance:
    start = start_of(run.weight_files)
    lineage = lineage_of(run, engine, processes, precision, start)
    if run.state and start:
        lineage = lineage.resumed_from(provenance_of(run.weight_files[0]).lineage, start)
    return replace(preparation_of(run), lineage=lineage)


def _arguments(training: Training, compute: Compute) -> list[str]:
    """The command line that makes another process join this run."""
    arguments = ["train", f"--solver={training.solver.absolute()}"]
    arguments += [f"--weights={path.absolute()}" for path in training.weights]
    arguments += [f"--snapshot={training.snapshot.absolute()}"] if training.snapshot else []
    arguments += [f"--precision={compute.precision}"] if compute.precision else []
    return arguments + [f"--gpu={','.join(map(str, compute.gpu_numbers()))}"] * bool(compute.gpus)


def _plan(solver: SolverFile, compute: Compute) -> launch.Launch:
    if cluster.find_place().size > 1:
        raise InputError("--engine caffe starts mpirun itself, so run it as a single process")
    return launch.plan_training(install.find_caffe(), solver, compute.gpu_numbers(), compute.ranks)


def caffe_command(solver: SolverFile, training: Training, compute: Compute) -> list[str]:
    """The exact command, to be run in the solver's base folder."""
    command = _plan(solver, compute).command
    if training.snapshot:
        return [*command, f"--snapshot={solver.from_base(training.snapshot)}"]
    names = ",".join(str(solver.from_base(path)) for path in training.weights)
    return [*command, f"--weights={names}"] if names else command


def _train_in_caffe(training: Training, compute: Compute) -> None:
    run, found = inspect(training, compute)
    found.raise_errors()
    solver, state = run.solver, run.state
    record = _record(run, compute.engine, compute.processes(), "fp32")
    if (
        state
        and state.iteration >= solver.spec.max_iter
        and Series.of(solver).holds(run.weight_files[0])
    ):
        solver_log.info(f"{run.snapshot} is at max_iter already")  # Caffe would write it again
        return
    with _session(run, found, training), tempfile.TemporaryDirectory() as scratch:
        if state and (solver.base / state.learned_net).resolve() != run.weight_files[0].resolve():
            # The snapshot was moved, and Caffe would look for its weights in the old place.
            training = replace(training, snapshot=Path(scratch) / "moved.solverstate")
            mended = replace(state, learned_net=str(run.weight_files[0].absolute()))
            write_state(Path(scratch) / "moved.solverstate", mended)
        left = range(state.iteration if state else 0, solver.spec.max_iter)
        run.start.copied.clear()  # Caffe needs the memory
        command = caffe_command(solver, training, compute)
        solver_log.info(f"Training with {install.find_caffe()}: {shlex.join(command)}")
        watch = launch.Watch(
            left, partial(_stamp, Series.of(solver), record), solver.spec.snapshot_after_train
        )
        launch.follow(install.find_caffe(), command, solver.base, training.effects, watch)


def _stamp(series: Series, record: Provenance, iteration: int) -> None:
    """Add our record to a caffemodel that Caffe has just written."""
    path = series.weights(iteration)
    record = record.of_snapshot(read_weights(path), iteration)
    with outputs.appending(path) as file:
        wire.put(file, record.pieces())
    solver_log.info(snapshot_line(record.identity or ""))


@contextmanager
def _session(run: RunInputs, found: Findings, training: Training) -> Iterator[None]:
    """Rank 0 takes the snapshot prefix, clears it, and keeps the log there."""
    series = Series.of(run.solver)
    with series.locked(), protected(run.weight_files):
        moved_to = _make_room(series, run)
        training.on_start()
        with _logging_to(series.log):
            for fact in found.facts:
                solver_log.info(fact)
            for warning in found.warnings:
                solver_log.warning(f"Warning: {warning}")
            if moved_to:
                solver_log.warning(f"Moved an earlier run's files to {moved_to}")
            if run.snapshot:
                solver_log.info(f"Resuming from {run.snapshot}")
            yield


def _make_room(series: Series, run: RunInputs) -> Path | None:
    classes = run.train.feeds[0][1].source.classes
    labels = classes_text(classes) if classes else None
    after = None
    if run.state and series.holds(run.weight_files[0]):
        has_work = run.state.iteration < run.solver.spec.max_iter
        after = run.state.iteration if has_work else max(series.snapshots().values())
    moved_to = series.make_room(after, labels)
    if labels and not series.labels.exists():
        outputs.write_text(series.labels, labels)
    return moved_to


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    with io.TextIOWrapper(outputs.appending(path), "utf-8", "backslashreplace") as file:
        handler = logging.StreamHandler(file)
        handler.setFormatter(CaffeFormatter())
        if not os.path.samestat(path.stat(), os.fstat(2)):  # or each line would come twice
            solver_log.addHandler(handler)
        try:
            yield
        finally:
            solver_log.removeHandler(handler)
