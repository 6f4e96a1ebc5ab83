"""Gathering a report's parts and filling in its template."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...formats.log import Curves
from ...net.building import build_partly
from ...net.text import read_net
from ...runtime.errors import InputError
from ...runtime.outputs import claimed, write_text
from ...vgg import published
from ..kinds import REPORT
from ..run.folder import RunFolder, net_of
from ..run.results import current_results, database, predictions_of, results_table, training_of
from . import curves
from .logs import read_inputs
from .outcomes import Outcomes
from .templates import render


def _model_section(run: RunFolder, name: str) -> dict[str, Any] | None:
    stored = predictions_of(run, name)
    if stored is None:
        return None
    graph = build_partly(read_net(run.deploy(name)), str(run.deploy(name)))
    records = database(run, "val")
    labels, predicted, confidence = (stored[k] for k in ("labels", "predicted", "confidence"))
    known = run.record["about"].get("class_names") or []
    count = max(labels.max() + 1, predicted.max() + 1, run.record["about"].get("classes", 0))
    names = [*known, *(f"class {label}" for label in range(len(known), count))]
    outcomes = Outcomes(labels, predicted, confidence, names)
    return {
        "name": name,
        "training": training_of(run, name),
        "classes": outcomes.per_class(),
        "classes_csv": outcomes.per_class_csv(),
        "confusion": outcomes.confusion(),
        "confusion_csv": outcomes.confusion_csv(),
        "mistakes": outcomes.mistakes(records) if records else None,
        "layers": graph.table(),
        "parameters": graph.parameter_count,
    }


def _training(name: str, log: Curves, is_of_run: bool, has_top5: bool) -> dict[str, Any]:
    start = log.start
    if is_of_run and start == "start.caffemodel":
        start = "the trained VGG-11" if name.startswith("vgg") else "the given model and its SVM"
    charts = curves.of_one(log, has_top5 or not is_of_run)
    return {"name": name, "start": start, "charts": charts, "csv": curves.as_csv(log)}


def _best(results: dict[str, Any]) -> str | None:
    """Of several models. The first of equals is the smallest."""
    return max(results, key=lambda name: results[name]["top1"]) if len(results) > 1 else None


def write_report(inputs: Sequence[Path], out: Path, overwrite: bool | None = None) -> list[str]:
    """Returns what the logs say went wrong, which the page points out too."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out} must end in .html")
    with claimed(out, REPORT, overwrite):
        page, problems = _render(inputs)
        write_text(out, page)
    return problems


def _render(inputs: Sequence[Path]) -> tuple[str, list[str]]:
    run, own, others = read_inputs(inputs)
    logs = own | others
    problems = [f"{name}: {said}" for name, log in logs.items() if (said := log.diagnosis())]
    results = current_results(run) if run else {}
    if run and not (logs or results or run.record["about"]):
        raise InputError(f"{run.path} has no results or logs yet. 'placesvgg reproduce' makes them")
    sections = [_model_section(run, name) for name in results] if run else []
    measured = [name for name in run.record["measured"] if name == net_of(name)] if run else []
    outdated = [name for name in measured if name not in results]
    about = run.record["about"] if run else {}
    has_top5 = about.get("classes", 6) > 5
    trainings = [_training(name, log, name in own, has_top5) for name, log in logs.items()]
    page = render(
        "page.html",
        about=about,
        table=results_table(results, has_top5) if results else None,
        has_transfers=any(entry["transfer"] for entry in results.values()),
        has_seeds=any("seeds" in entry for entry in results.values()),
        best=_best(results),
        paper=[["Model", *published.COLUMNS], *([n, *row] for n, row in published.ROWS.items())],
        problems=problems,
        comparison=curves.side_by_side(logs),
        trainings=trainings,
        models=list(filter(None, sections)),
        outdated=outdated,
    )
    return page, problems
