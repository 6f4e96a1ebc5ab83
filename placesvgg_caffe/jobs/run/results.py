"""A run's figures. Each is kept with a fingerprint of its model and its data, and is shown for
exactly as long as those are the ones in the folder."""

import os
from pathlib import Path
from typing import Any

from ...data.folders import images_below
from ...data.records import Records
from ...formats import schema
from ...model.accounts import sidecar_account
from ...model.provenance import blob_digest, read_provenance
from ...net.text import read_net
from ...runtime.errors import InputError
from ...runtime.files import digest, fingerprint
from .folder import SPLITS, RunFolder

_TITLES = {
    "top1": "Top-1",
    "top5": "Top-5",
    "centre_top1": "Centre top-1",
    "centre_top5": "Centre top-5",
}


def model_key(run: RunFolder, name: str) -> str | None:
    """Changes with the weights, the deploy net or its preprocessing. None if one is unusable."""
    try:
        classes = sidecar_account(run.deploy(name)).classes
        return fingerprint(features_key(run, name), digest(run.weights(name)), classes)
    except (InputError, OSError):
        return None


def features_key(run: RunFolder, name: str) -> str:
    """Of all that a transfer depends on, which class names are no part of."""
    net, beside = read_net(run.deploy(name)), sidecar_account(run.deploy(name))
    mean = None if beside.mean is None else blob_digest({"mean": [beside.mean]})
    weights = read_provenance(run.weights(name)).identity or digest(run.weights(name))
    resize = [beside.resize] if beside.resize else []
    return fingerprint(weights, schema.as_plain(net), mean, beside.scale, beside.size, *resize)


def database(run: RunFolder, split: str) -> Records | None:
    """None if it was left behind or cannot be read."""
    try:
        records = Records(run.database(split))
        records.identity()
    except (InputError, OSError):
        return None
    return records


def data_keys(run: RunFolder) -> dict[str, str]:
    """Of those of the run's databases that are there."""
    found = {split: database(run, split) for split in SPLITS}
    return {split: fingerprint(db.identity(), db.classes) for split, db in found.items() if db}


def is_of_other_data(run: RunFolder, name: str) -> bool:
    """Whether a model was last measured when the run had other images. Data that is gone
    contradicts nothing."""
    then = run.record["measured"].get(name, {}).get("data", {})
    return any(then.get(split, key) != key for split, key in data_keys(run).items())


def is_measured(run: RunFolder, name: str) -> bool:
    """Whether the model in the folder is the one that was last measured."""
    key = run.record["measured"].get(name, {}).get("model")
    return key is not None and key == model_key(run, name)


def folder_key(folder: Path) -> str:
    """Of a transfer set. Unlike times, names and sizes stay the same in a copy."""
    lists = [path for path in sorted(folder.iterdir()) if path.suffix in (".txt", ".csv")]
    paths = [os.path.join(folder, name) for name in images_below(folder)]
    sizes = [(os.path.relpath(p, folder), os.path.getsize(p)) for p in paths if os.path.exists(p)]
    return fingerprint(sizes, list(map(digest, lists)))


def current_results(run: RunFolder) -> dict[str, Any]:
    """What results.json must hold."""
    results = {}
    folder_keys: dict[str, str | None] = {}

    def still_holds(transfer: dict[str, Any]) -> bool:
        place = transfer.get("folder")
        if place is not None and place not in folder_keys:
            folder = run.path.resolve() / place
            folder_keys[place] = folder_key(folder) if folder.is_dir() else None
        return place is None or folder_keys[place] in (None, transfer["data"])

    for name, measured in sorted(run.record["measured"].items()):
        if not is_measured(run, name) or is_of_other_data(run, name):
            continue
        transfers = run.record["transfers"].get(features_key(run, name), {}).items()
        accuracies = {key: entry["accuracy"] for key, entry in transfers if still_holds(entry)}
        results[name] = measured["figures"] | {
            "transfer": accuracies,
            "iteration": measured["iteration"],
        }
    return results


def results_table(results: dict[str, Any], has_top5: bool = True) -> list[list[str]]:
    """A header, and a row for each model."""
    sets = list(dict.fromkeys(name for entry in results.values() for name in entry["transfer"]))
    titles = {key: title for key, title in _TITLES.items() if has_top5 or key.endswith("1")}
    table = [["Model", *titles.values(), *sets, "Iteration"]]
    for name, entry in sorted(results.items()):
        values = [entry[key] for key in titles]
        values += [entry["transfer"].get(folder) for folder in sets]
        cells = ["" if value is None else f"{value:.1f}" for value in values]
        iteration = "" if entry["iteration"] is None else f"{entry['iteration']:,}"
        table.append([name, *cells, iteration])
    return table
