"""Snapshots: a caffemodel, and the solver state that points to it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..runtime.errors import InputError
from . import hdf5, wire

_ITER, _LEARNED_NET, _HISTORY, _CURRENT_STEP = 1, 2, 3, 4
# Ours. Caffe skips a field it does not know, and the seed is all that an exact resume lacks.
_SEED = 5000
_NUMBERS = ("iter", "current_step", "seed")  # in HDF5

SNAPSHOT_NAME = re.compile(r"(.*)_iter_(\d+)\.(caffemodel|solverstate)(?:\.h5)?")


@dataclass(frozen=True)
class SolverState:
    iteration: int
    learned_net: str
    history: list[np.ndarray]
    current_step: int = 0
    seed: int | None = None
    is_whole: bool = True  # False if the file ends before the fields that follow the history


def read_state(path: Path) -> SolverState:
    if ".caffemodel" in path.suffixes[-2:]:
        raise InputError(
            f"{path} holds weights alone. Resume with --snapshot "
            f"{_twin(path, '.solverstate')}, or start afresh from it with --weights"
        )
    if hdf5.is_hdf5(path):
        return _read_hdf5(path)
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


def _read_hdf5(path: Path) -> SolverState:
    with hdf5.reading(path, "solver state") as file:
        numbers = {name: int(np.ravel(file[name])[0]) for name in _NUMBERS if name in file}
        if "iter" not in numbers:
            raise ValueError("it has no iteration. --snapshot takes a .solverstate.h5 file")
        return SolverState(
            iteration=numbers["iter"],
            learned_net=os.fsdecode(file["learned_net"][()]) if "learned_net" in file else "",
            history=hdf5.read_numbered(file["history"]),
            current_step=numbers.get("current_step", 0),
            seed=numbers.get("seed"),
        )


def _write_hdf5(path: Path, state: SolverState) -> None:
    with hdf5.writing(path, durable=True) as file:
        file["iter"] = np.array([state.iteration], np.int32)
        file["current_step"] = np.array([state.current_step], np.int32)
        name = os.fsencode(state.learned_net)
        file["learned_net"] = np.array(name, f"S{len(name) + 1}")  # Caffe needs the closing zero
        hdf5.write_numbered(file.create_group("history"), state.history)
        if state.seed is not None:
            file["seed"] = np.array([state.seed], np.uint64)


def write_state(path: Path, state: SolverState) -> None:
    if path.suffix == hdf5.SUFFIX:
        _write_hdf5(path, state)
        return
    pieces = wire.integer(_ITER, state.iteration) + wire.text(_LEARNED_NET, state.learned_net)
    for blob in state.history:
        pieces += wire.nested(_HISTORY, wire.blob(blob))
    pieces += wire.integer(_CURRENT_STEP, state.current_step)
    if state.seed is not None:
        pieces += wire.integer(_SEED, state.seed)
    wire.write(path, pieces, durable=True)


def _twin(path: Path, suffix: str) -> Path:
    """The other file of a snapshot."""
    if path.suffix == hdf5.SUFFIX:
        return path.with_suffix("").with_suffix(suffix + hdf5.SUFFIX)
    return path.with_suffix(suffix)


def weights_of(path: Path, state: SolverState, base: Path) -> Path:
    """A state's caffemodel. The one beside it comes first, so that snapshots can be moved."""
    written = Path(state.learned_net)
    for candidate in (_twin(path, ".caffemodel"), path.parent / written.name, base / written):
        if candidate.is_file():
            return candidate
    raise InputError(f"{path} needs its weights, {written.name}, in the same folder")


def snapshot_name(prefix: str, iteration: int, suffix: str) -> str:
    return f"{prefix}_iter_{iteration}.{suffix}"


def classes_beside(prefix: Path) -> Path:
    """Where the training set's class names are kept, for a snapshot prefix or a snapshot."""
    return Path(re.sub(r"_iter_\d+\.caffemodel(\.h5)?$", "", str(prefix)) + "_labels.txt")
