"""The files under one snapshot prefix: snapshots, their log and their class names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..formats.log import solver_log
from ..formats.solverstate import (
    SNAPSHOT_NAME,
    classes_beside,
    read_state,
    snapshot_name,
    weights_of,
)
from ..formats.weights import read_weights
from ..model.files import WEIGHTS_FILE
from ..net.solver import SolverFile
from ..runtime import outputs
from ..runtime.errors import InputError
from ..runtime.files import text_as_written
from ..runtime.inputs import is_input
from ..runtime.locks import locked
from ..runtime.runs import run_holding


@dataclass(frozen=True)
class Series:
    folder: Path
    stem: str

    @classmethod
    def of(cls, solver: SolverFile) -> "Series":
        return cls(solver.log_path.parent, solver.log_path.name.removesuffix(".log"))

    @classmethod
    def holding(cls, path: Path) -> "Series | None":
        found = SNAPSHOT_NAME.fullmatch(path.name)
        return cls(path.parent, found[1]) if found else None

    @property
    def log(self) -> Path:
        return self.folder / f"{self.stem}.log"

    @property
    def labels(self) -> Path:
        return classes_beside(self.folder / self.stem)

    def weights(self, iteration: int) -> Path:
        return self.folder / snapshot_name(self.stem, iteration, "caffemodel")

    def snapshots(self) -> dict[Path, int]:
        """Each caffemodel and solver state, with its iteration."""
        names = sorted(os.listdir(self.folder)) if self.folder.is_dir() else []
        matches = filter(None, map(SNAPSHOT_NAME.fullmatch, names))
        return {self.folder / m[0]: int(m[2]) for m in matches if m[1] == self.stem}

    def latest_state(self) -> Path | None:
        """The solver state of the highest iteration that can be resumed."""
        snapshots = self.snapshots()
        states = [path for path in snapshots if ".solverstate" in path.suffixes]
        for path in sorted(states, key=snapshots.__getitem__, reverse=True):
            try:
                _require_whole(path)
            except InputError as error:  # Caffe may have been killed while it wrote this one
                solver_log.warning(f"Warning: passing over a snapshot: {error}")
            else:
                return path
        return None

    def companions(self) -> list[Path]:
        return [path for path in (self.log, self.labels) if os.path.lexists(path)]

    def files(self) -> list[Path]:
        return [*self.snapshots(), *self.companions()]

    def names(self, path: Path) -> bool:
        """Whether `path` is one of its names, however the folder is spelled."""
        other = Series.holding(path)
        return (
            other is not None
            and other.stem == self.stem
            and other.folder.resolve() == self.folder.resolve()
        )

    def holds(self, path: Path) -> bool:
        """Whether `path` leads to one of its snapshots, through any links."""
        return path.resolve() in [file.resolve() for file in self.snapshots()]

    @contextmanager
    def locked(self) -> Iterator[None]:
        prefix = self.folder / self.stem
        with locked(self.log, f"another process is training with the snapshot prefix {prefix}"):
            yield

    def prune(self, keep: int, up_to: int, sound: Path | None = None) -> None:
        """Delete the snapshots before the last `keep` that are no later than `up_to`. Inputs stay,
        as do the `sound` one and those that are a run's model."""
        snapshots = {path: at for path, at in self.snapshots().items() if at <= up_to}
        kept = set(sorted(set(snapshots.values()))[-keep:])
        run = run_holding(self.log)
        models = run.glob(f"models/*/{WEIGHTS_FILE}") if run else ()
        spared = {path.resolve() for path in (sound, *models) if path}
        needed = (path for path in snapshots if is_input(path) or path.resolve() in spared)
        kept.update(snapshots[path] for path in needed)
        for path, at in snapshots.items():
            if at not in kept:
                outputs.remove(path)

    def move_to(self, other: "Series") -> None:
        for path in self.files():
            outputs.move(path, other.folder / (other.stem + path.name.removeprefix(self.stem)))

    def make_room(self, after: int | None, labels: str | None) -> Path | None:
        """Set aside what a training would replace or mix with: the snapshots `after` the iteration
        that it resumes, or else all of them. Returns where they went."""
        stale = [path for path, at in self.snapshots().items() if after is None or at > after]
        had_labels = os.path.lexists(self.labels)
        listed = text_as_written(self.labels) if self.labels.is_file() else None
        keeps_labels = not had_labels or listed == labels or (after and not labels)
        if not stale and keeps_labels and not self.log.is_dir():
            return None
        folder = outputs.free_name(self.folder / f"{self.stem}_earlier")
        for path in stale:
            outputs.set_aside(path, folder / path.name)
        for path in self.companions():
            # A resumed training goes on with the log and the names, which both sides then need.
            goes_on = after is not None and (path == self.log or keeps_labels)
            (outputs.copy if goes_on else outputs.set_aside)(path, folder / path.name)
        return folder


def _require_whole(path: Path) -> None:
    state = read_state(path)
    weights = read_weights(weights_of(path, state, path.parent))
    # The oldest states end with their history, so that alone is no sign.
    if not state.is_whole and len(state.history) < sum(map(len, weights.values())):
        raise InputError(f"{path} is cut off")
