"""A training in real Caffe, whose snapshots get our record as they appear."""

import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...data.run_inputs import RunInputs
from ...formats import prototxt
from ...formats.log import snapshot_line, solver_log
from ...formats.schema import clone
from ...formats.solverstate import write_state
from ...formats.weights import add_record, read_weights
from ...model.provenance import Provenance
from ...net.solver import SolverFile
from ...runtime import outputs
from ..options import Compute
from ..tasks import Training, Written
from . import commands, launch
from .install import find_caffe


def train(
    run: RunInputs,
    task: Training,
    gpus: Sequence[int],
    options: Compute,
    record: Provenance,
    written: Written,
) -> None:
    caffe, solver = find_caffe(), run.solver
    left = range(run.first_iteration, solver.spec.max_iter)
    if run.resumes_in_place and not left:
        solver_log.info(f"{run.snapshot} is at max_iter already")  # Caffe would write it again
        return
    watch = launch.Watch(
        left, partial(_stamp, solver, record, written), solver.spec.snapshot_after_train
    )
    run.start.copied.clear()  # Caffe needs the memory
    with tempfile.TemporaryDirectory() as scratch:
        task = replace(task, snapshot=_state_for_caffe(run, Path(scratch)))
        on_cpu = commands.must_be_told_cpu(caffe, solver, options)
        if on_cpu:
            solver_log.warning(f"Training on the CPU, although {solver.path} asks for a GPU")
        solver = _solver_for_caffe(solver, on_cpu, Path(scratch))
        command = commands.training(caffe, solver, task, gpus, options)
        solver_log.info(f"Training with {caffe}: {shlex.join(command)}")
        launch.follow(caffe, command, solver.base, task.effects, watch)


def _state_for_caffe(run: RunInputs, scratch: Path) -> Path | None:
    """If the snapshot was moved, Caffe would look for its weights in the old place."""
    if run.state is None:
        return None
    weights = run.weight_files[0]
    if (run.solver.base / run.state.learned_net).resolve() == weights.resolve():
        return run.snapshot
    # Caffe reads the weights of a binary state as protobuf, whatever they are.
    mended = scratch / ("moved.solverstate.h5" if weights.suffix == ".h5" else "moved.solverstate")
    write_state(mended, replace(run.state, learned_net=str(weights.absolute())))
    return mended


def _solver_for_caffe(solver: SolverFile, on_cpu: bool, scratch: Path) -> SolverFile:
    """A copy, if the file would not do: no flag overrides solver_mode or a net's path, and Caffes
    differ in what they make of a prefix that is missing or ends in a slash."""
    spec = clone(solver.spec)
    spec.snapshot_prefix = solver.prefix
    moved = {named: str(used.absolute()) for named, used in solver.moved.items()}
    for field in ("net", "train_net"):
        if getattr(spec, field) in moved:
            setattr(spec, field, moved[getattr(spec, field)])
    spec.test_net[:] = [moved.get(named, named) for named in spec.test_net]
    if on_cpu:
        spec.solver_mode = "CPU"
    if spec == solver.spec:
        return solver
    outputs.write_text(scratch / solver.path.name, prototxt.render(spec))
    return replace(solver, path=scratch / solver.path.name, spec=spec)


def _stamp(solver: SolverFile, record: Provenance, written: Written, iteration: int) -> None:
    """Add our record to a caffemodel that Caffe has just written."""
    path = solver.snapshot_path(iteration, "caffemodel")
    record = record.of_snapshot(read_weights(path), iteration)
    add_record(path, record.as_record())
    solver_log.info(snapshot_line(record.identity or ""))
    written(iteration, None)
