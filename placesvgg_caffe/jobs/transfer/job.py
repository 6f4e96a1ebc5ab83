"""Measuring a transfer, and keeping its classifier as a model folder."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.copies import marked, sample_marks
from ...data.imageset import ImageSet
from ...model.conversion import Conversion, in_stock_caffe
from ...model.folder import TRANSFER, claimed_folder
from ...model.model import TrainedModel
from ...net.building import build_graph
from ...net.passes import with_svm_head
from ...runtime.errors import InputError, some
from ...runtime.inputs import protected
from ..scoring import Scoring, Sweep
from .extraction import Extracted, extract
from .head import Head, Samples, cross_validate, fit_head
from .protocol import measure_partition
from .sets import TransferSet
from .uncertainty import accuracies

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transfer:
    how: Sweep = Sweep()
    blob: str | None = None
    c: float | None = None
    out: Path | None = None  # the model folder to write
    overwrite: bool = False
    skips_bad: bool = False
    caches: bool = False


def transfer(scoring: Scoring, data: TransferSet, job: Transfer) -> dict[str, Any]:
    model = scoring.model
    _mind_trained_images(model, data.splits[0].test if data.splits else data.train)
    with ExitStack() as stack:
        keep = None
        if job.out:
            model.graph.require_supported()
            stack.enter_context(protected([model.weights_path, Path(model.graph.origin)]))
            keep = stack.enter_context(claimed_folder(job.out, TRANSFER, job.overwrite))
        return _transfer(scoring, data, job, keep)


def _mind_trained_images(model: TrainedModel, tested: ImageSet) -> None:
    if model.provenance.sample and (seen := marked(tested, model.provenance.sample)):
        log.warning(
            f"{model.weights_path} was trained on images that it is measured on, such as "
            f"{tested.name(seen[0])}, so these figures are too high"
        )


def _transfer(
    scoring: Scoring, data: TransferSet, job: Transfer, keep: Callable[[Conversion], None] | None
) -> dict[str, Any]:
    blob = job.blob or scoring.model.feature_blob
    found = extract(scoring, data.paths(), blob, job.how, job.caches)
    treatment = scoring.protocol(blob, job.how) | {"blob": blob}
    scoring.close()
    data = _readable(data, found, job.skips_bad)
    present, labels = np.unique(data.train.labels, return_inverse=True)
    classes = data.train.classes
    names = [classes[label] if classes else str(label) for label in present]
    rows = found.rows(data.train)
    # The paper's protocol weighs every image alike.
    samples = Samples(
        found.features[rows], labels, found.originals[rows], len(names), not data.splits
    )
    if data.splits:
        figures = _by_protocol(data, found, job.c)
        head = fit_head(samples, figures["partitions"][0]["svm_c"]) if keep else None
    else:
        if contested := [data.train.name(int(n)) for n in np.flatnonzero(samples.contested)]:
            log.warning(f"Not measured, as they have copies in another class: {some(contested)}")
        if len(np.unique(labels[samples.measurable])) < 2:
            raise InputError(f"{data.folder} needs two classes with two different photographs each")
        head = fit_head(samples, job.c)
        figures = accuracies(samples, cross_validate(samples, job.c), names)
        figures |= {"spread": None, "partitions": [], "svm_c": head.c}
    if keep and head:
        has_own_numbers = not classes and present[-1] == len(present) - 1
        keep(_classifier(scoring.model, blob, head, None if has_own_numbers else names, data.train))
    counts = {"classes": len(names), "images": len(data.paths())}
    return figures | counts | {"published_as": data.published_as, "protocol": treatment}


def _readable(data: TransferSet, found: Extracted, skips_bad: bool) -> TransferSet:
    messages = list(found.problems.values())
    if messages and not skips_bad:
        advice = "Mend these files, or leave them out with --skip-bad"
        raise InputError("\n".join([*messages[:50], advice]))
    for message in messages:
        log.warning(f"Left out: {message}")
    return data.without(found.problems) if messages else data


def _by_protocol(data: TransferSet, found: Extracted, c: float | None) -> dict[str, Any]:
    partitions = []
    for split in data.splits:
        train, test = (found.features[found.rows(part)] for part in (split.train, split.test))
        partitions.append(measure_partition(train, split.train.labels, test, split.test.labels, c))
    each = [partition["accuracy"] for partition in partitions]
    spread = float(np.std(each, ddof=1)) if len(each) > 1 else None
    return {
        "accuracy": float(np.mean(each)),
        "spread": spread,
        "partitions": partitions,
        "measured_classes": min(len(np.unique(split.test.labels)) for split in data.splits),
    }


def _classifier(
    model: TrainedModel, blob: str, head: Head, names: list[str] | None, seen: ImageSet
) -> Conversion:
    graph = build_graph(with_svm_head(model.graph, blob, len(head.bias)), model.graph.origin)
    weights = model.weights | {graph.learned[-1].name: [head.weight, head.bias]}
    marks = sample_marks(seen)
    history = replace(model.provenance, classes=names, is_cut_off=False, head_sample=marks)
    return in_stock_caffe(graph, weights, model.preparation, history)
