"""A run's figures. Each is kept with a fingerprint of its model and its data, and is shown for
exactly as long as those are the ones in the folder."""

import os
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from ...data.folders import images_below
from ...data.records import Records
from ...formats import schema
from ...model.accounts import sidecar_account
from ...model.provenance import blob_digest, read_provenance
from ...net.text import read_net
from ...runtime.errors import InputError
from ...runtime.files import digest, fingerprint
from .folder import FINE_TUNED, SPLITS, RunFolder, net_of

TITLES = {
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


def is_wanted(run: RunFolder, name: str) -> bool:
    """False for a further seed that its net's last `reproduce` did not ask for."""
    net = net_of(name)
    return name in run.stages.get(f"seeds {net}", {"names": [net]})["names"]


def training_of(run: RunFolder, name: str) -> dict[str, Any]:
    """Of a measured model. It is empty if the run dates from before this was recorded."""
    return run.record["measured"][name].get("training", {})


def predictions_of(run: RunFolder, name: str) -> dict[str, np.ndarray] | None:
    """None if they are no longer those that the figures came from."""
    _, measured = run.record["measured"][name]["files"]
    if measured is None or digest(run.predictions(name)) != measured:
        return None
    with np.load(run.predictions(name)) as stored:
        return dict(stored)


def results_by_seed(run: RunFolder) -> dict[str, dict[str, Any]]:
    """For each net, the figures of those of its models that were trained as the first one was."""
    results = _of_models(run)
    nets: dict[str, dict[str, Any]] = {}
    for name in results:
        net = net_of(name)
        if net not in results:
            continue
        if name == net or _is_further_seed(training_of(run, name), training_of(run, net)):
            nets.setdefault(net, {})[name] = results[name]
    return nets


def _is_further_seed(own: dict[str, Any], first: dict[str, Any]) -> bool:
    if not (own and first) or own["seed"] == first["seed"]:
        return False
    any_precision = {"precision": None}  # which may depend on the machine
    is_alike = own["general"] | any_precision == first["general"] | any_precision
    return is_alike and own["settings"] == first["settings"]


def current_results(run: RunFolder) -> dict[str, Any]:
    """What results.json must hold."""
    return {net: pooled(run, models) for net, models in results_by_seed(run).items()}


def pooled(run: RunFolder, models: dict[str, Any]) -> dict[str, Any]:
    """One net's figures. Those of several seeds give their mean and their standard deviation."""
    net, first = next(iter(models.items()))
    training = training_of(run, net)
    entry = first | {
        "recipe": training.get("recipe", "fine-tuning" if net == FINE_TUNED else "paper")
    }
    if training.get("changes"):
        entry["changes"] = training["changes"]
    if len(models) == 1:
        return entry
    every = list(models.values())
    sets = [title for title in first["transfer"] if all(title in x["transfer"] for x in every)]

    def over_seeds(statistic: Callable[[list[float]], float]) -> dict[str, Any]:
        own = {key: statistic([x[key] for x in every]) for key in TITLES}
        return own | {"transfer": {t: statistic([x["transfer"][t] for x in every]) for t in sets}}

    seeds = {
        str(training_of(run, name)["seed"]): {key: own[key] for key in (*TITLES, "transfer")}
        for name, own in models.items()
    }
    return entry | over_seeds(fmean) | {"spread": over_seeds(stdev), "seeds": seeds}


def _of_models(run: RunFolder) -> dict[str, Any]:
    results = {}
    folder_keys: dict[str, str | None] = {}

    def still_holds(transfer: dict[str, Any]) -> bool:
        place = transfer.get("folder")
        if place is not None and place not in folder_keys:
            folder = run.path.resolve() / place
            folder_keys[place] = folder_key(folder) if folder.is_dir() else None
        return place is None or folder_keys[place] in (None, transfer["data"])

    for name, measured in sorted(run.record["measured"].items()):
        if not (is_wanted(run, name) and is_measured(run, name)) or is_of_other_data(run, name):
            continue
        transfers = run.record["transfers"].get(features_key(run, name), {}).items()
        accuracies = {key: entry["accuracy"] for key, entry in transfers if still_holds(entry)}
        results[name] = measured["figures"] | {
            "transfer": accuracies,
            "iteration": measured["iteration"],
        }
    return results


def with_spread(mean: float | None, spread: float | None) -> str:
    if mean is None:
        return ""
    return f"{mean:.1f}" if spread is None else f"{mean:.1f} ± {spread:.1f}"


def recipe_label(entry: dict[str, Any]) -> str:
    return entry["recipe"] + (", changed" if "changes" in entry else "")


def results_table(results: dict[str, Any], has_top5: bool = True) -> list[list[str]]:
    """A header, and a row for each net."""
    sets = list(dict.fromkeys(name for entry in results.values() for name in entry["transfer"]))
    titles = {key: title for key, title in TITLES.items() if has_top5 or key.endswith("1")}
    has_seeds = any("seeds" in entry for entry in results.values())
    table = [["Model", *titles.values(), *sets, "Iteration", *["Seeds"] * has_seeds, "Recipe"]]
    for name, entry in sorted(results.items()):
        spread = entry.get("spread", {"transfer": {}})
        cells = [with_spread(entry[key], spread.get(key)) for key in titles]
        cells += [with_spread(entry["transfer"].get(t), spread["transfer"].get(t)) for t in sets]
        cells.append("" if entry["iteration"] is None else f"{entry['iteration']:,}")
        if has_seeds:
            cells.append(str(len(entry.get("seeds", [0]))))
        table.append([name, *cells, recipe_label(entry)])
    return table
