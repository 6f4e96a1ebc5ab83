"""Finding, anywhere in a run, the furthest snapshot that a training would pass through."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ...formats.solverstate import read_state
from ...formats.weights import is_finite, read_weights
from ...model.lineage import Lineage
from ...model.provenance import Provenance, blob_digest
from ...runtime import outputs
from ...runtime.errors import InputError
from ..series import Series
from .folder import RunFolder
from .index import provenance_in

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    weights: Path
    iteration: int
    record: Provenance

    @property
    def state(self) -> Path:
        return self.weights.with_suffix(".solverstate")


def furthest(run: RunFolder, name: str, series: Series, plan: Lineage) -> Snapshot | None:
    files = run.caffemodels(name)
    if not run.weights(name).is_symlink():  # its snapshot may be gone
        files.append(run.weights(name))
    found = []
    for path in sorted(files):
        try:
            record = provenance_in(run, path)
        except InputError:
            continue
        is_usable = path == run.weights(name) or not record.folded_from  # which is no snapshot
        if is_usable and record.lineage and record.lineage.lies_on(plan):
            found.append(Snapshot(path, record.lineage.iteration, record))

    def rank(snapshot: Snapshot) -> tuple[int, bool, bool]:
        in_place = series.names(snapshot.weights)
        return snapshot.iteration, in_place, snapshot.weights == run.weights(name)

    for snapshot in sorted(found, key=rank, reverse=True):
        try:
            _require_whole(snapshot, needs_state=snapshot.iteration < plan.schedule["max_iter"])
        except InputError as error:
            log.warning(f"Passing over a snapshot: {error}")
        else:
            return snapshot
    return None


def _require_whole(snapshot: Snapshot, needs_state: bool) -> None:
    weights = read_weights(snapshot.weights)
    blobs = [blob for layer in weights.values() for blob in layer]
    identity = snapshot.record.identity
    is_altered = identity is not None and identity != blob_digest(weights)
    if is_altered or not all(map(is_finite, blobs)):
        raise InputError(f"{snapshot.weights} is damaged, or has diverged")
    if not needs_state:
        return
    state = read_state(snapshot.state)
    if state.iteration != snapshot.iteration or not state.is_whole:
        raise InputError(f"{snapshot.state} is damaged")


def shelve(run: RunFolder, name: str, series: Series) -> None:
    """Move the snapshots under a prefix out of the way."""
    if series.snapshots():
        shelf = run.new_shelf(f"train {name}")
        series.move_to(Series(shelf / name, series.stem))
        log.info(f"The inputs of 'train {name}' changed; its earlier files are now in {shelf}")


def bring_home(run: RunFolder, name: str, series: Series, snapshot: Snapshot) -> Snapshot:
    """Put a snapshot, and the others that lie with it, under the solver's prefix."""
    source = Series.holding(snapshot.weights)
    if series.names(snapshot.weights) or snapshot.weights == run.weights(name):
        return snapshot
    shelve(run, name, series)
    for path in series.companions():  # of a training that wrote no snapshot
        outputs.move(path, run.new_shelf(f"train {name}") / path.name)
    target = series.weights(snapshot.iteration)
    if source and source.weights(snapshot.iteration) == snapshot.weights:
        source.move_to(series)
    else:
        for path in filter(Path.exists, (snapshot.weights, snapshot.state)):
            outputs.move(path, target.with_suffix(path.suffix))
    log.info(f"Took {name}'s snapshots back from {snapshot.weights.parent}")
    for folder in snapshot.weights.parents[:2]:
        outputs.remove_if_empty(folder)
    return Snapshot(target, snapshot.iteration, snapshot.record)
