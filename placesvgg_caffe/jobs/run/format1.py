"""Migrating a run of format 1, whose snapshots carry no record.

Its index has one fingerprint for all the inputs of a stage. Where today's files still give that
fingerprint, they are what the stage used, and the index vouches for its snapshots from then on.
"""

import hashlib
import itertools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format

from ...data.records import Records
from ...data.run_inputs import open_run
from ...formats import schema
from ...formats.database import DATA_FILE
from ...formats.dialects import DIALECTS, Dialect
from ...formats.provenance import Provenance, identity_of
from ...formats.solver import SolverFile, read_solver
from ...model.accounts import account_of, disagreements, sidecar_account
from ...runtime.errors import InputError
from ...runtime.files import digest, fingerprint
from ...runtime.generated import is_unedited
from ...vgg.generate import ModelPaths
from ...vgg.transplant import Transplant
from ..recording import lineage_of, preparation_of
from ..series import Series
from .folder import RunFolder
from .results import data_keys, database, model_key

_ENGINES, _PRECISIONS = ("torch", "caffe"), (None, "fp32", "bf16")
_PACK_KEYS = ("format", "images", "size", "encode", "checksum", "label_counts")


def migrate(run: RunFolder, figures: Mapping[str, Any]) -> None:
    stages = {stage: entry for stage, entry in run.stages.items() if isinstance(entry, dict)}
    names = [stage.removeprefix("train ") for stage in stages if stage.startswith("train ")]
    run.stages.clear()
    for stage, entry in stages.items():
        if stage.startswith(("pack ", "generate ")):
            run.stages[stage] = entry | {"val_images": run.record["about"].get("val_images", 1)}
    run.record["format1"] = {
        "keys": {name: stages[f"train {name}"].get("key") for name in names},
        "snapshots": {},
        "trainings": {},
    }
    for name in names:
        _list_snapshots(run, name, finished=bool(stages[f"train {name}"].get("done")))
        recognise(run, name)
    for name, entry in figures.items():
        with suppress(InputError, OSError):
            _keep_figures(run, name, entry, stages.get(f"evaluate {name}", {}).get("key"))


def _mark(weights: Path) -> str:
    """Tells snapshots apart without reading them: the last layer changes in every iteration."""
    with weights.open("rb") as file:
        start = file.read(1 << 16)
        file.seek(max(0, weights.stat().st_size - (1 << 16)))
        return hashlib.sha256(start + file.read()).hexdigest()[:20]


def _list_snapshots(run: RunFolder, name: str, finished: bool) -> None:
    listed = run.record["format1"]["snapshots"]
    iterations: dict[Path, int] = {}
    for series in {Series.holding(path) for path in run.snapshots(name).glob("*.caffemodel")}:
        iterations |= series.snapshots() if series else {}
    weights = run.weights(name)
    if finished and not iterations and weights.is_file() and not weights.is_symlink():
        for solver in _solvers(run, name).values():  # a copy that left its snapshots behind
            iterations.setdefault(weights, solver.spec.max_iter)
    for path, iteration in iterations.items():
        if path.suffix == ".caffemodel" and path.is_file():
            listed[_mark(path)] = [name, iteration]


def _solvers(run: RunFolder, name: str) -> dict[Dialect, SolverFile]:
    solvers = {}
    for dialect in DIALECTS:
        with suppress(InputError):
            path = run.path / ModelPaths.standard(name).solver(dialect)
            solvers[dialect] = read_solver(path, run.path)
    return solvers


def _content(run: RunFolder, split: str) -> object:
    records = Records(run.database(split))
    summary = {key: value for key, value in records.summary().items() if key in _PACK_KEYS}
    status = (records.origin / DATA_FILE).stat()
    return [summary or (status.st_size, status.st_mtime_ns), records.classes]


def recognise(
    run: RunFolder,
    name: str,
    generated: Mapping[Path, str] | None = None,
    given: Path | None = None,
) -> None:
    """Work out how a model's snapshots were trained. Its files may have been edited since, so
    `generated` has them as they first were. `given` is what a fine-tuning starts from."""
    section = run.record["format1"]
    if name not in section.get("keys", {}) or name in section["trainings"]:
        return
    for dialect, solver in _solvers(run, name).items():
        for version in _versions(name, dialect, solver, generated):
            with suppress(InputError, OSError):
                if record := _training_of(run, name, version, given):
                    assert record.mean is not None
                    section["trainings"][name] = [record.as_json(), record.mean.tolist()]
                    return


def _versions(
    name: str, dialect: Dialect, solver: SolverFile, generated: Mapping[Path, str] | None
) -> list[SolverFile]:
    if not generated:
        return [solver]
    paths = ModelPaths.standard(name)
    spec = text_format.Parse(generated[paths.solver(dialect)], schema.Solver())
    net = text_format.Parse(generated[paths.train_val(dialect)], schema.Net())
    first_net = replace(solver.train, written=net)
    return [
        replace(solver, spec=settings, train=train)
        for settings in (solver.spec, spec)
        for train in (solver.train, first_net)
    ]


def _training_of(
    run: RunFolder, name: str, solver: SolverFile, given: Path | None
) -> Provenance | None:
    files = [str(solver.spec), str(solver.train.written), _content(run, "train")]
    starts: list[Any] = [None, given and digest(given)]
    if name.startswith("vgg") and name != "vgg11":
        sources = [digest(run.weights("vgg11")), digest(run.deploy(name))]
        starts = [[*sources, deepen] for deepen in ("paper", "identity")]
    for engine, precision, start in itertools.product(_ENGINES, _PRECISIONS, starts):
        if fingerprint(files, [engine, precision, start]) != run.record["format1"]["keys"][name]:
            continue
        inputs = open_run(solver, (), None)
        first: str | None
        if isinstance(start, list):
            source, target = run.weights("vgg11"), run.deploy(name)
            seed = _seed(run, name, solver)
            first = Transplant(source, target, identity=start[2] == "identity", seed=seed).key()
        else:
            first = identity_of(given) if start and given else None
        precision = "fp32" if engine == "caffe" else precision
        lineage = lineage_of(inputs, engine, _processes(solver), precision, first)
        return replace(preparation_of(inputs), lineage=lineage)
    return None


def _seed(run: RunFolder, name: str, solver: SolverFile) -> int:
    """The run's --seed, which an unedited solver still has."""
    unedited = [other for other in _solvers(run, name).values() if is_unedited(other.path)]
    return (unedited or [solver])[0].spec.random_seed


def _processes(solver: SolverFile) -> int:
    """A BVLC solver lists no devices, but its first line names them."""
    command = solver.path.read_text("utf-8", "replace").partition("\n")[0]
    return command.partition(" -gpu ")[2].count(",") + 1


def provenance_of(run: RunFolder, weights: Path) -> Provenance | None:
    section = run.record["format1"]
    name, iteration = section.get("snapshots", {}).get(_mark(weights), (None, 0))
    if name not in section.get("trainings", {}):
        return None
    stored, mean = section["trainings"][name]
    record = Provenance.from_json(stored, np.array(mean, np.float32))
    assert record.lineage
    return replace(record, lineage=replace(record.lineage, iteration=iteration))


def _keep_figures(run: RunFolder, name: str, entry: dict[str, Any], key: str | None) -> None:
    deploy, weights, records = run.deploy(name), run.weights(name), database(run, "val")
    files = [run.predictions(name).with_name("evaluate.json"), run.predictions(name)]
    model = [digest(path) for path in (deploy, deploy.with_suffix(".json"), weights)]
    if records:
        keys = {fingerprint([*model, engine], _content(run, "val")): engine for engine in _ENGINES}
        holds, engine = key in keys, keys.get(key or "")
    else:  # without the database, only the files' times can tell
        holds, engine = weights.stat().st_mtime <= files[0].stat().st_mtime, None
    # Format 1 scored with deploy.json even where an edited net had trained with something else.
    trained = provenance_of(run, weights)
    if trained is None and records:
        solvers = list(_solvers(run, name).values())
        trained = preparation_of(open_run(solvers[0], (), None)) if solvers else None
    if not holds or (trained and disagreements(account_of(trained), sidecar_account(deploy))):
        return
    figures = {field: value for field, value in entry.items() if field != "transfer"}
    run.record["measured"][name] = {
        "model": model_key(run, name),
        "iteration": run.record["format1"]["snapshots"].get(_mark(weights), (name, None))[1],
        "evaluate": {
            "data": data_keys(run),
            "engine": engine,
            "figures": figures,
            "files": list(map(digest, files)),
        },
        "transfer": {title: {"accuracy": value} for title, value in entry["transfer"].items()},
    }
