"""What an engine is asked to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..runtime.signals import Effects

# Told the iteration of each whole snapshot, and the last one known to be sound, if there is one.
Written = Callable[[int, Path | None], None]


@dataclass(frozen=True)
class Training:
    solver: Path
    weights: Sequence[Path] = ()
    snapshot: Path | None = None
    takes_latest: bool = False  # the snapshot under the solver's prefix, if any, before `weights`
    base: Path | None = None  # the folder that the solver's paths are relative to, if known
    effects: Effects = Effects()
    keep: int | None = None  # how many of its last snapshots; None is all


@dataclass(frozen=True)
class Measurement:
    command: str  # "test" or "time"
    model: Path
    weights: Path | None
    iterations: int
    phase: str
    level: int = 0
    stages: Sequence[str] = ()
    base: Path = Path()  # the folder that the net's paths are relative to
