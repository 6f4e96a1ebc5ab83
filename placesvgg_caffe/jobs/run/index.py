"""Opening a run's folder, in whichever format its index is."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...model.provenance import Provenance, read_provenance
from ...runtime import runs
from ...runtime.errors import InputError, some
from ...runtime.files import read_json
from ...runtime.generated import was_generated
from ...runtime.locks import locked
from ...runtime.outputs import free_name, move, require_writable
from . import format1
from .folder import FORMAT, SECTIONS, RunFolder

_ABOUT = {"recipe", "data", "synthetic", "classes", "train_images", "val_images", "engine"}

log = logging.getLogger(__name__)


def read_run(path: Path, briefly: bool = False) -> RunFolder:
    """A folder that is no run yet gives an empty one. A migration stays in memory until saved.
    `briefly` is enough for scoring one of its models, but such a run must not be saved."""
    index = path / runs.INDEX
    if not index.exists():
        return RunFolder(path, {})
    stored = read_json(index)
    are_tables = all(isinstance(stored.get(name, {}), dict) for name in (*SECTIONS, "models"))
    if stored.get("format") not in (1, FORMAT) or not are_tables:
        raise InputError(f"{index} is not the index of a run, of format 1 or {FORMAT}")
    if not stored.get("about", {}).keys() >= _ABOUT:
        stored["about"] = {}
    run = RunFolder(path, stored)
    if stored["format"] == 1 and briefly:
        format1.convert_index(run)
    elif stored["format"] == 1:
        format1.migrate(run, stored.get("models", {}))
    return run


@contextmanager
def claimed_run(path: Path) -> Iterator[RunFolder]:
    """A run that no other process works in."""
    index = path / runs.INDEX
    if not index.exists() and (taken := [n for n in runs.ENTRIES if (path / n).exists()]):
        raise InputError(
            f"{path} is not a run's folder, yet it holds {some(taken)}. Choose another --out"
        )
    require_writable(index)
    with locked(index, f"another process is running in {path}"):
        _replace_if_damaged(index)
        yield read_run(path)


def _replace_if_damaged(index: Path) -> None:
    """The snapshots know their own training, so a run can do with an empty index."""
    try:
        read_json(index)
    except InputError:
        if index.is_file() and any(map(was_generated, index.parent.glob("solvers/*.prototxt"))):
            aside = free_name(index.parent / "superseded" / "index", ".json")
            move(index, aside)
            RunFolder(index.parent, {}).save()
            log.warning(f"{index} was damaged, and is now {aside}")


def provenance_in(run: RunFolder, weights: Path) -> Provenance:
    """A snapshot of format 1 has no record of its own, but its run may be able to vouch for it."""
    found = read_provenance(weights)
    return found if found.identity else format1.provenance_of(run, weights) or found
