"""Telling a run's folder from any other, which every command must do before it reads or writes."""

from pathlib import Path

INDEX = "run.json"
ENTRIES = (
    *("data", "models", "solvers", "snapshots", "superseded", "results"),
    *("results.json", "report.html"),
)
# What the demo draws, inside its run.
DRAWN_SCENES, DRAWN_TRANSFER = "synthetic_scenes", "synthetic_transfer"


def run_holding(path: Path) -> Path | None:
    """The run that keeps `path` among its own files. The last link on the way is not followed."""
    for spelling in (path.parent.resolve() / path.name, path.absolute()):
        for part in (spelling, *spelling.parents):
            if part.name in ENTRIES and (part.parent / INDEX).is_file():
                return part.parent
    return None
