"""Gathering a report's parts and filling in its template."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ...data.records import Records
from ...formats.database import is_database
from ...formats.graph import build_graph
from ...formats.log import Curves, read_log
from ...formats.prototxt import read_net
from ...runtime.errors import InputError
from ...runtime.files import require_writable, write_text
from ...vgg import published
from ..run.folder import RunFolder
from . import curves
from .outcomes import Outcomes, per_class_csv


def results_table(results: Mapping[str, Any]) -> list[list[str]]:
    """A header, and a row for each model."""
    sets = list(dict.fromkeys(name for entry in results.values() for name in entry["transfer"]))
    table = [["Model", "Top-1", "Top-5", "Centre top-1", "Centre top-5", *sets]]
    for name, entry in sorted(results.items()):
        values = [entry[key] for key in ("top1", "top5", "centre_top1", "centre_top5")]
        values += [entry["transfer"].get(folder) for folder in sets]
        table.append([name, *("" if value is None else f"{value:.1f}" for value in values)])
    return table


def _model_section(run: RunFolder, name: str) -> dict[str, Any]:
    graph = build_graph(read_net(run.deploy(name)), str(run.deploy(name)))
    records = Records(run.database("val")) if is_database(run.database("val")) else None
    with np.load(run.predictions(name)) as stored:
        labels, predicted, confidence = (stored[k] for k in ("labels", "predicted", "confidence"))
    known = run.record["about"]["class_names"] or []
    count = max(labels.max(), predicted.max()) + 1
    names = [*known, *(f"class {label}" for label in range(len(known), count))]
    outcomes = Outcomes(labels, predicted, confidence, names)
    classes = outcomes.per_class()
    # The byte order mark makes spreadsheets read the names as UTF-8.
    sheet = per_class_csv(classes).encode("utf-8-sig", "replace")
    return {
        "name": name,
        "classes": classes,
        "csv": "data:text/csv;base64," + base64.b64encode(sheet).decode(),
        "confusion": outcomes.confusion(),
        "mistakes": outcomes.mistakes(records) if records else [],
        "layers": graph.table(),
        "parameters": graph.parameter_count,
    }


def _logs_in(path: Path) -> dict[str, Curves]:
    if not path.is_dir():
        return {str(path): read_log(path)}
    in_run = RunFolder(path).exists
    found = {}
    for log in sorted((path / "snapshots" if in_run else path).rglob("*.log")):
        try:
            found[log.stem if in_run and log.stem == log.parent.name else str(log)] = read_log(log)
        except InputError:  # another program's log, or a run stopped before its first line
            continue
    if not (found or in_run):
        raise InputError(f"{path} is not a run's folder, and holds no Caffe log named *.log")
    return found


def write_report(inputs: Sequence[Path], out: Path) -> list[str]:
    """Returns what the logs say went wrong, which the page points out too."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out} must end in .html")
    require_writable(out)
    runs = [folder for folder in map(RunFolder, inputs) if folder.exists]
    if len(runs) > 1:
        raise InputError("a report covers one run. To compare curves, add the other runs' logs")
    run = runs[0] if runs else None
    logs = {name: found for path in inputs for name, found in _logs_in(path).items()}
    problems = [f"{name}: {said}" for name, log in logs.items() if (said := log.diagnosis())]
    results = run.record["models"] if run else {}
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        about=run.record["about"] if run else {},
        table=results_table(results) if results else None,
        paper=published,
        problems=problems,
        legend=[(name, curves.colour(index)) for index, name in enumerate(logs)],
        panels=curves.draw_all(list(logs.values())),
        models=[_model_section(run, name) for name in sorted(results)] if run else [],
    )
    write_text(out, page)
    return problems
