"""Working out how a model of format 1 was trained, by finding files that give its fingerprint."""

import itertools
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ....data.records import Records
from ....data.run_inputs import open_run
from ....formats import schema
from ....formats.database import DATA_FILE
from ....formats.dialects import DIALECTS, Dialect
from ....formats.schema import Message
from ....model.provenance import Provenance, identity_of
from ....net.solver import SolverFile, read_solver
from ....runtime.errors import InputError
from ....runtime.files import digest, fingerprint
from ....runtime.generated import is_unedited, write_generated
from ....vgg.generate import ModelPaths
from ....vgg.transplant import Transplant
from ...recording import lineage_of, preparation_of
from ..folder import RunFolder
from .snapshots import files_of, last_iterations

ENGINES = ("torch", "caffe")
_PRECISIONS = (None, "fp32", "bf16")
_PACK_KEYS = ("format", "images", "size", "encode", "checksum", "label_counts")
# What people change in a solver without meaning to train again.
_CASUAL = ("display", "test_interval", "snapshot", "max_iter")


@dataclass(frozen=True)
class _Start:
    key: object  # as format 1 fingerprinted it
    source: Path | None = None
    target: Path | None = None  # the deeper net, if the source was transplanted
    identity: bool = False


def content_of(run: RunFolder, split: str) -> object:
    """A database, as format 1 fingerprinted it."""
    records = Records(run.database(split))
    summary = {key: value for key, value in records.summary().items() if key in _PACK_KEYS}
    status = (records.origin / DATA_FILE).stat()
    return [summary or (status.st_size, status.st_mtime_ns), records.classes]


def solvers_in(folder: Path, name: str) -> dict[Dialect, SolverFile]:
    solvers = {}
    for dialect in DIALECTS:
        with suppress(InputError):
            solvers[dialect] = read_solver(
                folder / ModelPaths.standard(name).solver(dialect), folder
            )
    return solvers


def seed_of(solvers: list[SolverFile]) -> int:
    """The run's --seed, which an unedited solver still has."""
    return next((s for s in solvers if is_unedited(s.path)), solvers[0]).spec.random_seed


def recognise(
    run: RunFolder,
    name: str,
    generated: Mapping[Path, str] | None = None,
    given: Path | None = None,
) -> None:
    """The model's files may have been edited or removed since it was trained, so `generated` has
    them as they first were. `given` is what a fine-tuning starts from."""
    section = run.record["format1"]
    if name not in section.get("keys", {}) or name in section["trainings"]:
        return
    with tempfile.TemporaryDirectory() as scratch, suppress(InputError, OSError):
        write_generated(Path(scratch), generated or {})
        if record := _search(run, name, [run.path, Path(scratch)], given):
            assert record.mean is not None
            section["trainings"][name] = {"record": record.as_json(), "mean": record.mean.tolist()}


def _search(
    run: RunFolder, name: str, folders: list[Path], given: Path | None
) -> Provenance | None:
    wanted, data = run.record["format1"]["keys"][name], content_of(run, "train")
    found = [solvers_in(folder, name) for folder in folders]
    every = [solver for solvers in found for solver in solvers.values()]
    starts = _starts(run, name, folders, given)
    for dialect in DIALECTS:
        versions = [solvers[dialect] for solvers in found if dialect in solvers]
        for solver, with_net in itertools.product(versions, repeat=2):
            net = str(with_net.train.written)
            for spec in _before_casual_edits(solver.spec, every, last_iterations(run, name)):
                files = [str(spec), net, data]
                for engine, precision, start in itertools.product(ENGINES, _PRECISIONS, starts):
                    if fingerprint(files, [engine, precision, start.key]) == wanted:
                        used = replace(solver, base=run.path, spec=spec, train=with_net.train)
                        return _record(used, engine, precision, _identity(start, seed_of(every)))
    return None


def _before_casual_edits(
    spec: Message, others: list[SolverFile], ends: list[int]
) -> Iterator[Message]:
    values: dict[str, list[int]] = {
        field: [getattr(settings, field) for settings in (spec, *(other.spec for other in others))]
        for field in _CASUAL
    }
    values["max_iter"] += ends
    for choice in itertools.product(*map(dict.fromkeys, values.values())):
        version = schema.clone(spec)
        for field, value in zip(_CASUAL, choice):
            if value != getattr(spec, field):
                setattr(version, field, value)
        yield version


def _starts(run: RunFolder, name: str, folders: list[Path], given: Path | None) -> list[_Start]:
    if name == "vgg11":
        return [_Start(None)]
    if not name.startswith("vgg"):
        return [_Start(digest(given), given)] if given else []
    targets = [folder / ModelPaths.standard(name).deploy for folder in folders]
    return [
        _Start([digest(source), digest(target), deepen], source, target, deepen == "identity")
        for source in files_of(run, "vgg11")[:3]
        for target in filter(Path.exists, targets)
        for deepen in ("paper", "identity")
    ]


def _identity(start: _Start, seed: int) -> str | None:
    if start.source and start.target:
        return Transplant(start.source, start.target, identity=start.identity, seed=seed).key()
    return identity_of(start.source) if start.source else None


def _record(
    solver: SolverFile, engine: str, precision: str | None, start: str | None
) -> Provenance:
    inputs = open_run(solver, (), None)
    # A BVLC solver lists no devices, but its first line names them.
    command = solver.path.read_text("utf-8", "replace").partition("\n")[0]
    processes = command.partition(" -gpu ")[2].count(",") + 1
    precision = "fp32" if engine == "caffe" else precision
    lineage = lineage_of(inputs, engine, processes, precision, start)
    return replace(preparation_of(inputs), lineage=lineage)
