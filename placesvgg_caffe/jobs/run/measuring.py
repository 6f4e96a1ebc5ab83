"""Evaluating and transferring one model of a run, unless the figures that it has still hold."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...data.records import Records
from ...model.meaning import Stated
from ...model.model import Model
from ...options import Compute
from ...runtime.files import digest, fingerprint
from ...runtime.outputs import write_json, writing
from ..evaluate import evaluate
from ..scoring import Sweep
from ..transfer import TransferSet, transfer
from .data import state_of
from .folder import RunFolder
from .index import provenance_in
from .results import data_keys, folder_key, model_key

log = logging.getLogger(__name__)


def measure(
    run: RunFolder, name: str, compute: Compute, transfers: Mapping[str, TransferSet]
) -> None:
    record = provenance_in(run, run.weights(name))
    key, measured = model_key(run, name), run.record["measured"].get(name, {})
    if not key or measured.get("model") != key:
        iteration = record.lineage.iteration if record.lineage else None
        measured = {"model": key, "iteration": iteration, "transfer": {}}
    results = run.predictions(name).parent

    def open_model() -> Model:
        return Model(run.deploy(name), run.weights(name), record, Stated(), compute)

    def keep() -> None:
        run.record["measured"][name] = measured
        run.save()

    records, files = (
        Records(run.database("val")),
        [results / "evaluate.json", run.predictions(name)],
    )
    inputs = {"data": data_keys(run), "engine": compute.engine}
    if not _is_done(measured.get("evaluate", {}), inputs, files):
        log.info(f"Running: evaluate {name}")
        with open_model() as model:
            found = evaluate(model, records, Sweep())
        write_json(files[0], found.summary)
        with writing(files[1]) as file:
            np.savez(
                file, labels=found.labels, predicted=found.predicted, confidence=found.confidence
            )
        measured["evaluate"] = inputs | {"figures": found.summary, "files": digests(files)}
        keep()
    for title, data in transfers.items():
        files = [results / f"transfer_{title.replace(' ', '_')}.json"]
        states = [(state_of(split.train), state_of(split.test)) for split in data.splits]
        inputs = {"state": fingerprint(states), "engine": compute.engine}
        entry = measured["transfer"].get(title, {})
        if not _is_done(entry, inputs, files):
            log.info(f"Running: transfer {title} {name}")
            with open_model() as model:
                figures = transfer(model, data, Sweep())
            write_json(files[0], figures)
            entry = inputs | {"accuracy": figures["accuracy"], "files": digests(files)}
        place = os.path.relpath(data.folder.resolve(), run.path.resolve())
        measured["transfer"][title] = entry | {"folder": place, "data": folder_key(data.folder)}
        keep()


def _is_done(entry: dict[str, Any], inputs: Mapping[str, object], files: list[Path]) -> bool:
    same_inputs = all(entry.get(key) == value for key, value in inputs.items())
    return same_inputs and all(digests(files)) and entry["files"] == digests(files)


def digests(files: list[Path]) -> list[str | None]:
    return list(map(digest, files))
