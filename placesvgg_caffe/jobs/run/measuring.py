"""Evaluating and transferring one model of a run, unless the figures that it has still hold."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...data.records import Records
from ...engines.protocol import Engine
from ...model.files import ModelFiles
from ...model.loading import read_model
from ...model.meaning import Stated
from ...runtime import outputs
from ...runtime.files import digest, fingerprint
from ..evaluate import evaluate
from ..kinds import TRANSFER
from ..scoring import Scoring, Sweep
from ..transfer import Transfer, TransferSet, transfer
from .data import state_of
from .folder import RunFolder
from .index import provenance_in
from .results import data_keys, features_key, folder_key, model_key
from .roster import roster_of

log = logging.getLogger(__name__)


def measure(
    run: RunFolder,
    name: str,
    engine: Engine,
    transfers: Mapping[str, TransferSet],
    training: dict[str, Any],
) -> None:
    """`training` says how the model was made."""
    _evaluate(run, name, engine)
    run.record["measured"][name]["training"] = training
    run.save()
    known = run.record["transfers"].setdefault(features_key(run, name), {})
    for title, data in transfers.items():
        states = [(state_of(split.train), state_of(split.test)) for split in data.splits]
        inputs = fingerprint(states, engine.options.engine)
        if known.get(title, {}).get("inputs") != inputs:
            log.info(f"Running: transfer {title} {name}")
            with _open(run, name, engine) as scoring:
                figures = transfer(scoring, data, Transfer())
            known[title] = {"inputs": inputs, "accuracy": figures["accuracy"], "figures": figures}
        place = os.path.relpath(data.folder.resolve(), run.path.resolve())
        known[title] |= {"folder": place, "data": folder_key(data.folder)}
        run.save()
    _write_transfers(run.predictions(name).parent, known)


def _open(run: RunFolder, name: str, engine: Engine) -> Scoring:
    weights = run.weights(name)
    files = ModelFiles(weights, run.deploy(name))
    model = read_model(files, provenance_in(run, weights), Stated(), engine.observe)
    return Scoring(model, engine)


def _evaluate(run: RunFolder, name: str, engine: Engine) -> None:
    files = run.evaluation(name)
    inputs = {
        "model": model_key(run, name),
        "data": data_keys(run),
        "engine": engine.options.engine,
    }
    before, written = run.record["measured"].get(name, {}), list(map(digest, files))
    is_same = all(before.get(key) == value for key, value in inputs.items())
    if is_same and all(written) and before["files"] == written:
        return
    log.info(f"Running: evaluate {name}")
    records = Records(run.database("val"))
    with _open(run, name, engine) as scoring:
        found = evaluate(scoring, records, Sweep())
        lineage = scoring.model.provenance.lineage
    outputs.write_json(files[0], found.summary)
    with outputs.writing(files[1]) as file:
        np.savez(
            file,
            labels=found.labels,
            predicted=found.predicted,
            confidence=found.confidence,
            **roster_of(records)._asdict(),
        )
    run.record["measured"][name] = inputs | {
        "iteration": lineage and lineage.iteration,
        "figures": found.summary,
        "files": list(map(digest, files)),
    }
    run.save()


def _write_transfers(folder: Path, known: Mapping[str, Mapping[str, object]]) -> None:
    """A file for each transfer of these weights, and none of earlier ones."""
    paths = {folder / f"transfer_{title.replace(' ', '_')}.json": title for title in known}
    for path in folder.glob("transfer_*.json"):
        if path not in paths and outputs.is_replaceable(path, TRANSFER):
            outputs.remove(path)
    for path, title in paths.items():
        if "figures" in known[title]:  # format 1 kept them in the file alone
            outputs.write_json(path, known[title]["figures"])
