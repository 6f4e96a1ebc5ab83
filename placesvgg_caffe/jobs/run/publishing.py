"""Keeping results.json and report.html true of the files beside them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...runtime import outputs
from ...runtime.errors import Busy, InputError
from ...runtime.files import read_json
from ..kinds import REPORT
from .folder import RunFolder
from .index import claimed_run, read_run
from .linking import follow_names, hold_files
from .results import current_results

log = logging.getLogger(__name__)


def publish(run: RunFolder) -> dict[str, Any]:
    """Write the figures that hold. A page that showed others is taken down."""
    results = current_results(run)
    with suppress(InputError):
        if read_json(run.results) == results:
            return results
    _take_down_page(run)
    outputs.write_json(run.results, results)
    return results


def withdraw(run: RunFolder) -> None:
    """Before weights change, because a killed training could not mend the figures afterwards."""
    _take_down_page(run)
    publish(run)


def _take_down_page(run: RunFolder) -> None:
    if run.report.is_file() and outputs.is_replaceable(run.report, REPORT):
        outputs.remove(run.report)


def publish_with_page(run: RunFolder) -> dict[str, Any]:
    from ..report.page import write_report

    results = publish(run)
    write_report([run.path], run.report, overwrite=True)
    return results


def _update(folder: Path, action: Callable[[RunFolder], object]) -> None:
    """For a command that works in a run without being its `reproduce`, and must not fail on it."""
    try:
        with claimed_run(folder) as run:
            run.save()
            action(run)
    except Busy:  # that process publishes when it ends
        pass
    except (InputError, OSError) as error:
        log.warning(f"The results in {folder} could not be brought up to date: {error}")


def refresh_figures(folder: Path) -> None:
    """Leaves a run untouched unless its results.json has become untrue."""
    with suppress(InputError):
        run = read_run(folder)
        if _figures(read_json(run.results)) != _figures(current_results(run)):
            _update(folder, publish_with_page)


def _figures(results: dict[str, Any]) -> object:
    """Earlier releases did not name the iteration or the recipe."""
    entries = {name: entry for name, entry in results.items() if isinstance(entry, dict)}
    return {name: entry | {"iteration": None, "recipe": None} for name, entry in entries.items()}


@contextmanager
def refreshed(folder: Path, output: Path) -> Iterator[Callable[[], None]]:
    """Around writing `output` in a run. A long job calls what this yields once it has begun."""

    def before(run: RunFolder) -> None:
        publish(run)  # a run of format 1 is migrated while its files are still in place
        follow_names(run, output.parent)

    def after(run: RunFolder) -> None:
        hold_files(run)
        publish_with_page(run)

    _update(folder, before)
    try:
        yield lambda: _update(folder, withdraw)
    finally:
        _update(folder, after)
