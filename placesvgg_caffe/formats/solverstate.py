"""Snapshots: a caffemodel, and the solver state that points to it."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..runtime.errors import InputError
from . import wire

_ITER, _LEARNED_NET, _HISTORY, _CURRENT_STEP = 1, 2, 3, 4
# Ours. Caffe skips a field it does not know, and the seed is all that an exact resume lacks.
_SEED = 5000


@dataclass(frozen=True)
class SolverState:
    iteration: int
    learned_net: str
    history: list[np.ndarray]
    current_step: int = 0
    seed: int | None = None
    is_whole: bool = True  # False if the file ends before the fields that follow the history


def read_state(path: Path) -> SolverState:
    if path.suffix == ".caffemodel":
        raise InputError(
            f"{path} holds weights alone. Resume with --snapshot "
            f"{path.with_suffix('.solverstate')}, or start afresh from it with --weights"
        )
    with wire.reading(path, "solver state") as reader:
        numbers = {n: value for n, value in reader.fields(reader.whole) if isinstance(value, int)}
        if _ITER not in numbers:
            raise wire.Malformed("it has no iteration. --snapshot takes a .solverstate file")
        return SolverState(
            iteration=numbers[_ITER],
            learned_net=reader.text(reader.whole, _LEARNED_NET),
            history=[reader.blob(span) for span in reader.spans(reader.whole, _HISTORY)],
            current_step=numbers.get(_CURRENT_STEP, 0),
            seed=numbers.get(_SEED),
            is_whole=_CURRENT_STEP in numbers,
        )


def write_state(path: Path, state: SolverState) -> None:
    pieces = wire.integer(_ITER, state.iteration) + wire.text(_LEARNED_NET, state.learned_net)
    for blob in state.history:
        pieces += wire.nested(_HISTORY, wire.blob(blob))
    pieces += wire.integer(_CURRENT_STEP, state.current_step)
    if state.seed is not None:
        pieces += wire.integer(_SEED, state.seed)
    wire.write(path, pieces, durable=True)


def weights_of(path: Path, state: SolverState, base: Path) -> Path:
    """A state's caffemodel. The one beside it comes first, so that snapshots can be moved."""
    written = Path(state.learned_net)
    for candidate in (path.with_suffix(".caffemodel"), path.parent / written.name, base / written):
        if candidate.is_file():
            return candidate
    raise InputError(f"{path} needs its weights, {written.name}, in the same folder")


def snapshot_name(prefix: str, iteration: int, suffix: str) -> str:
    return f"{prefix}_iter_{iteration}.{suffix}"


def classes_beside(prefix: Path) -> Path:
    """Where the training set's class names are kept, for a snapshot prefix or a snapshot."""
    return Path(re.sub(r"_iter_\d+\.caffemodel$", "", str(prefix)) + "_labels.txt")
