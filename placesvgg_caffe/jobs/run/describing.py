"""What a run says about how its models were made."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...formats.dialects import Dialect
from ...runtime.errors import some
from .folder import RunFolder
from .index import provenance_in
from .request import Request
from .settings import ABSENT, Settings, differing, of_start, settings_in


@dataclass(frozen=True)
class Method:
    """Of one net, for all its seeds."""

    settings: Settings
    changes: Settings  # those of them that flags or edits have changed


def method_of(request: Request, net: str, base: Path, usual: Path, dialect: Dialect) -> Method:
    """`base` has the files that train, and `usual` the recipe's own at the same stretch."""
    tables = []
    for folder, recipe in ((base, request.recipe), (usual, request.usual)):
        table = {"stretch": f"{recipe.stretch:g}"} | settings_in(folder, net, dialect)
        if start := request.start_of(net):
            table |= of_start(settings_in(folder, start, dialect), start)
            table["deepen"] = recipe.deepen
        tables.append(table)
    return Method(tables[0], {key: tables[0].get(key, ABSENT) for key in differing(tables)})


def title_of(request: Request, methods: Mapping[str, Method]) -> str:
    changes = [
        f"{key} {value}" for net in request.reported for key, value in methods[net].changes.items()
    ]
    listed = some(list(dict.fromkeys(changes)), 6)
    if request.trained:
        return f"Fine-tuned from {request.trained_name}" + (f", with {listed}" if changes else "")
    if changes:
        return f"The {request.recipe.name} recipe, changed to {listed}"
    modern = " of the modern recipe" if request.recipe.modern else ""
    return f"The {request.recipe.preset} preset{modern}"


def describe_training(
    request: Request, run: RunFolder, name: str, seed: int | None, method: Method
) -> dict[str, Any]:
    """What is kept with a model's figures."""
    lineage = provenance_in(run, run.weights(name)).lineage
    general = {
        "preset": None if request.trained else request.recipe.preset,
        "start": request.trained_name or None,
        "head": request.tuning and request.tuning.head,
        "engine": request.engine.options.engine,
        "precision": lineage and lineage.precision,
        "encode": request.encode,
    }
    stages = [_circumstances(run, model) for model in (name, request.start_of(name)) if model]
    seconds = [stage.get("seconds") for stage in stages]
    return stages[0] | {
        "recipe": "fine-tuning" if request.trained else request.recipe.name,
        "seed": seed,
        "general": {key: value for key, value in general.items() if value},
        "changes": method.changes,
        "settings": method.settings,
        "seconds": None if None in seconds else round(sum(filter(None, seconds)), 1),
    }


def _circumstances(run: RunFolder, name: str) -> dict[str, Any]:
    """Empty unless `reproduce` trained these weights in this folder."""
    record = provenance_in(run, run.weights(name))
    return run.record["trainings"].get(record.folded_from or record.identity, {})
