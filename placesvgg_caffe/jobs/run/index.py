"""Opening a run's folder, in whichever format its index is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...formats.provenance import Provenance, read_provenance
from ...runtime import runs
from ...runtime.errors import InputError, some
from ...runtime.files import read_json
from ...runtime.locks import locked
from ...runtime.outputs import require_writable
from . import format1
from .folder import FORMAT, SECTIONS, RunFolder


def read_run(path: Path) -> RunFolder:
    """A folder that is no run yet gives an empty one. A migration stays in memory until saved."""
    index = path / runs.INDEX
    if not index.exists():
        return RunFolder(path, {})
    stored = read_json(index)
    are_tables = all(isinstance(stored.get(name, {}), dict) for name in (*SECTIONS, "models"))
    if stored.get("format") not in (1, FORMAT) or not are_tables:
        raise InputError(f"{index} is not the index of a run, of format 1 or {FORMAT}")
    run = RunFolder(path, stored)
    if stored["format"] == 1:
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
        yield read_run(path)


def provenance_in(run: RunFolder, weights: Path) -> Provenance:
    """A snapshot of format 1 has no record of its own, but its run may be able to vouch for it."""
    found = read_provenance(weights)
    return found if found.identity else format1.provenance_of(run, weights) or found
