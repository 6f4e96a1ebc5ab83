"""One net of one run, with all its seeds."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...formats.dialects import BVLC, FORK
from ...runtime.errors import InputError
from ...runtime.files import short_name
from ...runtime.generated import is_unedited
from ...runtime.runs import INDEX
from ...vgg.generate import ModelPaths
from ...vgg.recipe import PRESETS
from ..run.folder import FINE_TUNED, RunFolder
from ..run.index import provenance_in, read_run
from ..run.results import (
    database,
    features_key,
    pooled,
    predictions_of,
    recipe_label,
    results_by_seed,
    training_of,
)
from ..run.roster import Roster, roster_of
from ..run.settings import Settings, mark, of_start, settings_in

UNKNOWN = "unknown"  # which differs from nothing
_KIND = ("data", "preset", "start", "head", "stretch")


@dataclass(frozen=True, eq=False)
class Entry:
    run: str
    net: str
    recipe: str
    figures: dict[str, Any]  # as in results.json
    general: Settings  # such as its data, its preset and its engine
    settings: Settings
    is_recorded: bool  # or else its settings are those that its files have now
    seconds: float | None  # of one seed's training
    classes: int
    transfer_keys: dict[str, str | None]  # of the data behind each title
    validation_key: str | None
    roster: Roster | None
    hits: np.ndarray | None  # seeds x images: whether the first prediction is right

    def is_like(self, other: "Entry") -> bool:
        """Whether their settings would be the same but for flags and edits."""
        ours, theirs = (entry.general | entry.settings for entry in (self, other))
        pairs = [(ours.get(key), theirs.get(key)) for key in _KIND]
        is_same = all(first == second or UNKNOWN in (first, second) for first, second in pairs)
        are_known = "solver" in ours and "solver" in theirs
        same_recipe = self.figures["recipe"] == other.figures["recipe"]
        return is_same and are_known and same_recipe and self.net == other.net

    def has_order_of(self, other: "Entry") -> bool:
        return self.validation_key is not None and self.validation_key == other.validation_key

    def has_images_of(self, other: "Entry") -> bool:
        if self is other or self.has_order_of(other):
            return True
        return (
            self.roster is not None
            and other.roster is not None
            and self.roster.matches(other.roster)
        )


def read_entries(folders: Sequence[Path]) -> list[Entry]:
    places = [folder.resolve() for folder in folders]
    entries = []
    for folder, place in zip(folders, places):
        if not (folder / INDEX).is_file():
            raise InputError(f"{folder} is not a run's folder: it has no {INDEX}")
        if places.count(place) > 1:
            raise InputError(f"{folder} is given twice")
        run = read_run(folder)
        if not (nets := results_by_seed(run)):
            raise InputError(
                f"{folder} has no figures that hold for its files. 'placesvgg reproduce' makes them"
            )
        entries += [_entry(run, short_name(place, places), net, x) for net, x in nets.items()]
    return entries


def _entry(run: RunFolder, title: str, net: str, models: dict[str, Any]) -> Entry:
    about, training = run.record["about"], training_of(run, net) or _unrecorded(run, net)
    data = {
        "data": about.get("data", UNKNOWN),
        "training images": str(about.get("train_images", UNKNOWN)),
    }
    figures, keys = pooled(run, models), run.record["measured"][net]["data"]
    seconds = [training_of(run, name).get("seconds") for name in models]
    timed = [value for value in seconds if value is not None]
    transfers = run.record["transfers"].get(features_key(run, net), {})
    predictions = [predictions_of(run, name) for name in models]
    hits = [found["labels"] == found["predicted"] for found in predictions if found]
    return Entry(
        run=title,
        net=net,
        recipe=training.get("label") or recipe_label(figures),
        figures=figures,
        general=data | training["general"],
        settings=training["settings"]
        | {"training set": mark(keys["train"]) if "train" in keys else UNKNOWN},
        is_recorded=bool(training_of(run, net)),
        seconds=float(np.mean(timed)) if timed else None,
        classes=about.get("classes", 0),
        transfer_keys={name: entry.get("data") for name, entry in transfers.items()},
        validation_key=keys.get("val"),
        roster=_roster(run, predictions[0] or {}),
        hits=np.array(hits) if len(hits) == len(models) else None,
    )


def _roster(run: RunFolder, predictions: dict[str, np.ndarray]) -> Roster | None:
    if set(Roster._fields) <= set(predictions):
        return Roster(*(predictions[name] for name in Roster._fields))
    records = database(run, "val")
    return roster_of(records) if records else None


def _unrecorded(run: RunFolder, net: str) -> dict[str, Any]:
    """What can still be told of a training from before they were recorded."""
    about, record = run.record["about"], provenance_in(run, run.weights(net))
    lineage, layers, is_vgg = record.lineage, record.layers(), net != FINE_TUNED
    general = {"engine": about.get("engine"), "precision": lineage and lineage.precision}
    if is_vgg:
        titled = (name for name in PRESETS if about.get("recipe") == f"The {name} preset")
        general["preset"] = next(titled, about.get("preset"))
    else:
        general |= {"start": None, "head": about.get("head", "new")}
    dialect = BVLC if layers and not BVLC.rejected(layers) else FORK
    nets, settings = [net], {}
    with suppress(InputError):
        settings = settings_in(run.path, net, dialect)
        if is_vgg and net != "vgg11":
            nets.append("vgg11")
            settings |= of_start(settings_in(run.path, "vgg11", dialect), "vgg11")
            settings["deepen"] = UNKNOWN
    files = [run.path / place for name in nets for place in ModelPaths.standard(name).files()]
    is_edited = not all(is_unedited(path) for path in files if path.is_file())
    return {
        "label": ("paper" if is_vgg else "fine-tuning") + (", edited" if is_edited else ""),
        "general": {key: value or UNKNOWN for key, value in general.items()} | {"encode": UNKNOWN},
        "settings": settings | {"stretch": UNKNOWN},
    }
