"""The curves that a page shows, and what it calls them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...formats.log import Curves, read_log, snapshot_line
from ...runtime.errors import InputError
from ...runtime.files import short_name
from ...runtime.runs import INDEX
from ..run.folder import RunFolder
from ..run.index import provenance_in, read_run
from ..run.linking import snapshot_of
from ..run.results import database, is_measured, is_of_other_data, is_wanted
from ..series import Series


def read_inputs(
    inputs: Sequence[Path],
) -> tuple[RunFolder | None, dict[str, Curves], dict[str, Curves]]:
    """The run among them, its curves, and those of the other logs."""
    runs = [read_run(path) for path in inputs if (path / INDEX).is_file()]
    if len(runs) > 1:
        raise InputError(
            "a report covers one run. 'placesvgg compare' takes several; for their curves, add "
            "the other runs' logs"
        )
    run = runs[0] if runs else None
    others = _curves_of_logs([path for path in inputs if not run or path != run.path])
    return run, curves_of_run(run) if run else {}, others


def curves_of_run(run: RunFolder) -> dict[str, Curves]:
    """For each model, the curves that led to its weights or, before it has any, those so far."""
    found: dict[str, Curves] = {}
    for folder in sorted((run.path / "snapshots").glob("*/")):
        name = folder.name
        if not is_wanted(run, name) or (is_measured(run, name) and is_of_other_data(run, name)):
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
        sign, logs = (
            snapshot_line(record.folded_from or record.identity),
            sorted(run.snapshots(name).rglob("*.log")),
        )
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


def _curves_of_logs(paths: list[Path]) -> dict[str, Curves]:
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
    return {short_name(path, list(found)): curves for path, curves in found.items()}
