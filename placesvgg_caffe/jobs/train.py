"""Training a solver on either engine."""

import logging
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ..data.classes import write_classes
from ..data.run_inputs import RunInputs, open_run
from ..formats.dialects import Dialect
from ..formats.log import CaffeFormatter, solver_log
from ..formats.schema import choice
from ..formats.solver import SolverFile, read_solver
from ..formats.solverstate import classes_beside, write_state
from ..options import Compute
from ..pycaffe import install, launch
from ..runtime import cluster
from ..runtime.errors import InputError
from ..runtime.files import numbered_folder
from ..runtime.signals import Effects
from .check import Findings, check_run


@dataclass(frozen=True)
class Training:
    solver: Path
    weights: Sequence[Path] = ()
    snapshot: Path | None = None
    base: Path | None = None  # the folder that the solver's paths are relative to, if known
    effects: Effects = Effects()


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
        with (
            distributed.join(place, where.type == "cuda") as group,
            _session(run, found, place.rank == 0),
        ):
            solver.solve(
                run, group, where, device.choose_dtype(compute.precision, where), training.effects
            )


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
    with _session(run, found, first=True) as moved, tempfile.TemporaryDirectory() as scratch:
        training = replace(training, weights=[moved.get(w.resolve(), w) for w in training.weights])
        if state and (solver.base / state.learned_net).resolve() != run.weight_files[0].resolve():
            # The snapshot was moved, and Caffe would look for its weights in the old place.
            training = replace(training, snapshot=Path(scratch) / "moved.solverstate")
            mended = replace(state, learned_net=str(run.weight_files[0].absolute()))
            write_state(Path(scratch) / "moved.solverstate", mended)
        left = range(state.iteration if state else 0, solver.spec.max_iter)
        run.start.copied.clear()  # Caffe needs the memory
        command = caffe_command(solver, training, compute)
        solver_log.info(f"Training with {install.find_caffe()}: {shlex.join(command)}")
        launch.follow(install.find_caffe(), command, solver.base, training.effects, left)


@contextmanager
def _session(run: RunInputs, found: Findings, first: bool) -> Iterator[dict[Path, Path]]:
    """Rank 0 readies the snapshot folder and keeps the log there. Yields the files moved aside."""
    if not first:
        yield {}
        return
    solver = run.solver
    solver.log_path.parent.mkdir(parents=True, exist_ok=True)
    moved = {} if run.state else _set_aside(solver)
    if classes := run.train.feeds[0][1].source.classes:
        write_classes(classes_beside(solver.base / solver.prefix), classes)
    else:
        classes_beside(solver.base / solver.prefix).unlink(missing_ok=True)
    handler = logging.FileHandler(solver.log_path, "a", "utf-8", errors="backslashreplace")
    handler.setFormatter(CaffeFormatter())
    if not os.path.samestat(solver.log_path.stat(), os.fstat(2)):  # or each line would come twice
        solver_log.addHandler(handler)
    try:
        for fact in found.facts:
            solver_log.info(fact)
        for warning in found.warnings:
            solver_log.warning(f"Warning: {warning}")
        if moved:
            solver_log.warning(
                f"Moved an earlier run's files to {next(iter(moved.values())).parent}"
            )
        if run.snapshot:
            solver_log.info(f"Resuming from {run.snapshot}")
        yield moved
    finally:
        solver_log.removeHandler(handler)
        handler.close()


def _set_aside(solver: SolverFile) -> dict[Path, Path]:
    """A new run would overwrite an earlier one's snapshots, or mix with them."""
    start = solver.base / f"{solver.prefix}_"
    pattern = re.compile(re.escape(start.name) + r"iter_\d+\.(caffemodel|solverstate)")
    files = [path for path in start.parent.iterdir() if pattern.fullmatch(path.name)]
    if not files:
        return {}
    beside = (solver.log_path, classes_beside(solver.base / solver.prefix))
    folder = numbered_folder(f"{start}earlier")
    files += [path for path in beside if path.exists()]
    return {path.resolve(): path.rename(folder / path.name) for path in files}
