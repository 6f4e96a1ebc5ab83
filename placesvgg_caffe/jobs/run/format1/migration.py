"""Turning an index of format 1 into today's, with the figures that were right and still hold."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ....data.copies import copied_records
from ....data.imageset import ImageSet
from ....data.splits import drawn_by_seed
from ....model.accounts import contradictions
from ....net.solver import SolverFile
from ....runtime.errors import InputError
from ....runtime.files import digest, fingerprint
from ....runtime.generated import is_unedited
from ..folder import RunFolder
from ..results import data_keys, database, features_key, model_key
from .snapshots import entry_of, list_snapshots, moved_by_hand, provenance_of
from .trainings import ENGINES, content_of, recognise, seed_of, solvers_in


def convert_index(run: RunFolder) -> dict[str, Any]:
    """The quick part, which reads no whole snapshot. Returns the stages as they were."""
    stages = {stage: entry for stage, entry in run.stages.items() if isinstance(entry, dict)}
    names = [stage.removeprefix("train ") for stage in stages if stage.startswith("train ")]
    about = run.record["about"]
    basis = {"val_images": about.get("val_images", 1), "classes": about.get("class_names")}
    run.stages.clear()
    for stage, entry in stages.items():
        if stage.startswith("pack "):
            run.stages[stage] = entry
        elif stage.startswith("generate "):
            run.stages[stage] = {"key": entry.get("key"), "basis": basis}
    solvers = {name: list(solvers_in(run.path, name).values()) for name in names}
    run.record["format1"] = {
        "keys": {name: stages[f"train {name}"].get("key") for name in names},
        "seed": next((seed_of(found) for found in solvers.values() if found), None),
        "snapshots": {},
        "trainings": {},
    }
    for name in names:
        is_finished = stages[f"train {name}"].get("done") and solvers[name]
        list_snapshots(run, name, _used(solvers[name]).spec.max_iter if is_finished else None)
    return stages


def migrate(run: RunFolder, figures: Mapping[str, Any]) -> None:
    stages = convert_index(run)
    for name in run.record["format1"]["keys"]:
        recognise(run, name)
    if _validation_leaks(run):
        return
    for name, entry in figures.items():
        with suppress(InputError, OSError, KeyError):
            _keep_figures(run, name, entry, stages[f"evaluate {name}"]["key"])


def _used(solvers: list[SolverFile]) -> SolverFile:
    """Of a model's two solvers, people edit the one that their engine runs."""
    return next((solver for solver in solvers if not is_unedited(solver.path)), solvers[0])


def _validation_leaks(run: RunFolder) -> bool:
    """Large databases wait for the next `reproduce`, which reads them anyway."""
    train, val = database(run, "train"), database(run, "val")
    return bool(train and val and train.is_small and val.is_small and copied_records(train, val))


def _keep_figures(run: RunFolder, name: str, entry: dict[str, Any], key: str) -> None:
    deploy, weights = run.deploy(name), run.weights(name)
    files = run.evaluation(name)
    if database(run, "val"):
        model = [digest(path) for path in (deploy, deploy.with_suffix(".json"), weights)]
        keys = {fingerprint([*model, engine], content_of(run, "val")): engine for engine in ENGINES}
        holds, engine = key in keys, keys.get(key)
    else:  # the fingerprint cannot be checked, so there must be no trace of a later training
        is_older = weights.stat().st_mtime <= files[0].stat().st_mtime
        holds, engine = is_older and weights.is_symlink() and not moved_by_hand(run, name), None
    # Format 1 scored with deploy.json even where an edited net had trained with something else.
    trained = provenance_of(run, weights)
    if not holds or (trained and contradictions(trained, deploy)):
        return
    run.record["measured"][name] = {
        "model": model_key(run, name),
        "iteration": entry_of(run, weights).get("iteration"),
        "data": data_keys(run),
        "engine": engine,
        "figures": {field: value for field, value in entry.items() if field != "transfer"},
        "files": list(map(digest, files)),
    }
    transfers = {title: {"accuracy": value} for title, value in entry["transfer"].items()}
    run.record["transfers"][features_key(run, name)] = transfers


def held_out(run: RunFolder, images: ImageSet) -> Sequence[int]:
    """Which of a folder's images the run validates on. Its databases did not mark them."""
    if not run.record["format1"]:
        return []
    if records := database(run, "val"):
        names = {records.file_name(index) for index in range(len(records))}
        return [index for index, name in enumerate(images.names) if name in names]
    seed = run.record["format1"]["seed"]
    return [] if seed is None else drawn_by_seed(images, seed)
