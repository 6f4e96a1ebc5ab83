"""The curves that a page shows, and what it calls them."""

import os
from contextlib import suppress
from pathlib import Path

from ...formats.log import Curves, read_log, snapshot_line
from ...runtime.errors import InputError
from ..run.folder import RunFolder
from ..run.index import provenance_in
from ..run.linking import snapshot_of
from ..run.results import database, is_measured, is_of_other_data
from ..series import Series


def curves_of_run(run: RunFolder) -> dict[str, Curves]:
    """For each model, the curves that led to its weights or, before it has any, those so far."""
    found: dict[str, Curves] = {}
    for folder in sorted((run.path / "snapshots").glob("*/")):
        name = folder.name
        if is_measured(run, name) and is_of_other_data(run, name):
            continue
        with suppress(InputError):  # damaged weights, or a run stopped before its first line
            if run.weights(name).exists():
                found |= _curves_of_weights(run, name)
            else:
                found |= {f"{log.stem} (unfinished)": read_log(log) for log in folder.glob("*.log")}
    return found


def _curves_of_weights(run: RunFolder, name: str) -> dict[str, Curves]:
    weights = (snapshot_of(run, name) or run.weights(name)).resolve()
    record = provenance_in(run, weights)
    series = Series.holding(weights)
    if record.lineage:
        iteration = record.lineage.iteration
    elif series and not record.identity:
        iteration = series.snapshots()[weights]
    else:
        return {}
    if record.identity:
        sign, logs = snapshot_line(record.identity), sorted(run.snapshots(name).rglob("*.log"))
    else:  # in format 1 only its name ties a snapshot to a log
        series = series or Series(run.snapshots(name), name)
        sign, logs = f"/{series.weights(iteration).name}", [series.log]
    for log in logs:
        with suppress(InputError):
            curves = read_log(log, until=sign)
            curves.end_at(iteration)
            records = database(run, "val")
            if records and record.lineage and record.lineage.validation != records.identity():
                curves.tests.clear()  # they were measured on other images
            return {name: curves}
    return {}


def curves_of_logs(paths: list[Path]) -> dict[str, Curves]:
    """Those of log files and of folders with logs. A page is shared, so it gets no whole paths."""
    found = {}
    for path in paths:
        if not path.is_dir():
            found[path.absolute()] = read_log(path)
            continue
        before = len(found)
        for log in sorted(path.rglob("*.log")):
            with suppress(InputError):  # another program's log
                found[log.absolute()] = read_log(log)
        if len(found) == before:
            raise InputError(f"{path} is not a run's folder, and holds no Caffe log named *.log")
    return {_short_name(path, list(found)): curves for path, curves in found.items()}


def _short_name(path: Path, every: list[Path]) -> str:
    """As much of the end of a path as tells it from the others."""
    others = [other.parts for other in every if other != path]
    count = 1
    while any(parts[-count:] == path.parts[-count:] for parts in others):
        count += 1
    return os.path.join(*path.parts[-count:]).lstrip("/")
