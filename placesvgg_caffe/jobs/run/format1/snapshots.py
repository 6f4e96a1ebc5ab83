"""The list of a run's snapshots of format 1, and what it says about each."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ....formats.dialects import DIALECTS
from ....formats.mean import from_values
from ....model.provenance import Provenance, as_typed
from ....net.text import read_net
from ....runtime.errors import InputError
from ....runtime.generated import is_unedited
from ....vgg.generate import ModelPaths
from ...series import Series
from ..folder import RunFolder


def _mark(weights: Path) -> str:
    """Tells snapshots apart without reading them: the last layer changes in every iteration."""
    with weights.open("rb") as file:
        start = file.read(1 << 16)
        file.seek(max(0, weights.stat().st_size - (1 << 16)))
        return hashlib.sha256(start + file.read()).hexdigest()[:20]


def _caffemodels(folder: Path) -> dict[Path, int]:
    found: dict[Path, int] = {}
    for series in {Series.holding(path) for path in folder.glob("*.caffemodel")}:
        found |= series.snapshots() if series else {}
    return {
        path: at for path, at in found.items() if path.suffix == ".caffemodel" and path.is_file()
    }


def moved_by_hand(run: RunFolder, name: str) -> Path | None:
    """Where a fresh `train` by hand put the run's own snapshots."""
    return next(run.snapshots(name).glob("*_earlier_1"), None)


def list_snapshots(run: RunFolder, name: str, last_iteration: int | None) -> None:
    """`last_iteration` is None unless the training was finished."""
    present, weights = _caffemodels(run.snapshots(name)), run.weights(name)
    if not present and last_iteration and weights.is_file() and not weights.is_symlink():
        present = {weights: last_iteration}  # a copy that left its snapshots behind
    earlier = moved_by_hand(run, name)
    own = _caffemodels(earlier) if earlier else present
    for path, iteration in (present | own).items():
        entry = {"model": name, "iteration": iteration, "is_own": path in own}
        run.record["format1"]["snapshots"][_mark(path)] = entry


def entry_of(run: RunFolder, weights: Path) -> dict[str, Any]:
    return run.record["format1"].get("snapshots", {}).get(_mark(weights), {})


def last_iterations(run: RunFolder, name: str) -> list[int]:
    entries = run.record["format1"]["snapshots"].values()
    return sorted(entry["iteration"] for entry in entries if entry["model"] == name)[-1:]


def files_of(run: RunFolder, name: str) -> list[Path]:
    """A model's listed snapshots, wherever they are by now, the furthest first."""
    files = [run.weights(name), *run.snapshots(name).rglob("*.caffemodel")]
    files += run.superseded.rglob("*.caffemodel")
    entries = {path: entry_of(run, path) for path in files if path.is_file()}
    found = [path for path, entry in entries.items() if entry.get("model") == name]
    return sorted(found, key=lambda path: -entries[path]["iteration"])


def provenance_of(run: RunFolder, weights: Path) -> Provenance | None:
    entry = entry_of(run, weights)
    if not entry:
        return None
    training = run.record["format1"]["trainings"].get(entry["model"])
    if not (training and entry["is_own"]):
        return _stated_in_net(run, entry["model"])
    record = Provenance.from_json(training["record"], np.array(training["mean"], np.float32))
    assert record.lineage
    return replace(record, lineage=replace(record.lineage, iteration=entry["iteration"]))


def _stated_in_net(run: RunFolder, name: str) -> Provenance | None:
    """Of an unrecognised training, an edited net is the best witness to the mean and scale."""
    for dialect in DIALECTS:
        path = run.path / ModelPaths.standard(name).train_val(dialect)
        with suppress(InputError, OSError, IndexError):
            if not is_unedited(path):
                transform = read_net(path).layer[0].transform_param
                mean = None if transform.mean_file else from_values(transform.mean_value or [0])
                scale = as_typed(transform.scale)
                return Provenance(mean=mean, mean_file=transform.mean_file or None, scale=scale)
    return None


def rename_classes(run: RunFolder, name: str, classes: list[str]) -> None:
    run.record["format1"]["trainings"][name]["record"]["classes"] = classes
    run.save()
