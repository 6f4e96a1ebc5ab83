"""Training a solver on either engine."""

import io
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..data.label_files import classes_text
from ..data.run_inputs import RunInputs, open_run
from ..engines.protocol import Engine
from ..engines.tasks import Training
from ..formats.log import CaffeFormatter, solver_log
from ..model.provenance import Provenance
from ..net.solver import read_solver
from ..runtime import outputs
from ..runtime.inputs import protected
from .check import Findings, check_run
from .opening import provenance_of
from .recording import lineage_of, preparation_of, start_of
from .series import Series


def resolved(training: Training) -> Training:
    """With a file in place of 'the latest snapshot', or with none if there is none yet."""
    if not training.takes_latest:
        return training
    state = Series.of(read_solver(training.solver, training.base)).latest_state()
    weights = () if state else training.weights
    return replace(training, weights=weights, snapshot=state, takes_latest=False)


def inspect(training: Training, engine: Engine) -> tuple[RunInputs, Findings]:
    """Open a run and check it for the engine that would run it."""
    training = resolved(training)
    solver = read_solver(training.solver, training.base)
    run = open_run(solver, training.weights, training.snapshot)
    return run, check_run(run, engine)


def train(training: Training, engine: Engine, on_start: Callable[[], None] = lambda: None) -> str:
    """`on_start` is called once earlier snapshots are out of the way. Returns what it ran on."""
    training = resolved(training)
    run, found = inspect(training, engine)
    found.raise_errors()
    with engine.trainer(run, training) as trainer:
        # Rank 0's alone is written, and it is taken before any snapshot is moved.
        record = _record(run, engine, trainer.precision) if trainer.leads else Provenance()
        with _session(run, found, on_start) if trainer.leads else nullcontext():
            series, keep = Series.of(run.solver), training.keep
            trainer.train(record, partial(_prune_meanwhile, series, keep))
            if keep and trainer.leads:
                series.prune(keep, run.solver.spec.max_iter)
    return trainer.description


def _prune_meanwhile(series: Series, keep: int | None, iteration: int, sound: Path | None) -> None:
    """The latest snapshot may yet turn out to have diverged."""
    if keep:
        series.prune(max(keep, 2), iteration, sound)


def _record(run: RunInputs, engine: Engine, precision: str) -> Provenance:
    start = start_of(run.weight_files)
    lineage = lineage_of(run, engine.options.engine, engine.processes(), precision, start)
    if run.state and start:
        lineage = lineage.resumed_from(provenance_of(run.weight_files[0]).lineage, start)
    return replace(preparation_of(run), lineage=lineage)


@contextmanager
def _session(run: RunInputs, found: Findings, on_start: Callable[[], None]) -> Iterator[None]:
    """Rank 0 takes the snapshot prefix, clears it, and keeps the log there."""
    series = Series.of(run.solver)
    with series.locked(), protected(run.weight_files):
        moved_to = _make_room(series, run)
        on_start()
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
    classes = next((reader.source.classes for reader in run.train.readers), None)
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
