"""The record that a training puts in each of its snapshots."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.feed import Feed
from ..data.records import Records
from ..data.run_inputs import RunInputs
from ..data.sources import Source
from ..data.tables import TableFeed, Tables
from ..formats import schema
from ..formats.schema import Message
from ..model.lineage import SCHEDULE, Lineage
from ..model.provenance import Provenance, as_typed, blob_digest, identity_of
from ..net.layers import type_of
from ..net.solver import SolverFile
from ..net.text import render_layers, without_paths
from ..runtime.files import fingerprint

# Solver fields that leave the weights as they are, or whose effect is accounted for otherwise.
WITHOUT_EFFECT = (
    *("net", "net_param", "train_net", "train_net_param", "train_state", "weights"),
    *("test_net", "test_net_param", "test_state", "test_iter", "test_interval"),
    *("test_initialization", "test_compute_loss", "display", "average_loss", "debug_info"),
    *("snapshot", "snapshot_prefix", "snapshot_after_train", "snapshot_diff", "snapshot_format"),
    *("solver_mode", "device_id", "richness", "layer_wise_reduce", "type", "solver_type"),
)


def preparation_of(run: RunInputs) -> Provenance:
    """The net, and how its first data layer prepares images."""
    graph = run.train.graph
    net = render_layers(graph.name, graph.specs)
    if not run.train.feeds:  # only the size of finished values is known
        shapes = [
            shape[2:] for layer in graph.sources for shape in layer.outputs if len(shape) == 4
        ]
        size = (shapes[0][0], shapes[0][1]) if shapes else None
        return Provenance(net=net, size=size, crop=size)
    feed = run.train.feeds[0][1]
    crop, size = feed.spec.transform_param.crop_size, feed.common_size()
    summary = feed.source.summary() if isinstance(feed.source, Records) else {}
    return Provenance(
        net=net,
        mean=feed.mean,
        scale=as_typed(feed.scale),
        size=size,
        crop=(crop, crop) if crop else size,
        classes=feed.source.classes,
        names_inferred=feed.source.names_inferred,
        held_out=summary.get("held_out", []),
        sample=summary.get("sample", []),
        resize=summary.get("resize"),
    )


def start_of(files: Sequence[Path]) -> str | None:
    return " ".join(map(identity_of, files)) or None


def lineage_of(
    run: RunInputs, engine: str, processes: int, precision: str | None, start: str | None
) -> Lineage:
    """The line that this training follows, from iteration 0."""
    solver, spec = run.solver, run.solver.spec
    layers = [_essentials(spec) for spec in run.train.graph.specs if not type_of(spec).only_reports]
    feeds = [_content(reader) for reader in run.train.readers]
    setup = fingerprint(layers, feeds, _update_rule(solver), solver.replicas(processes), engine)
    schedule = {name: getattr(spec, name) for name in SCHEDULE}
    schedule["stepvalue"] = list(spec.stepvalue)
    tested = [reader.source for test in run.tests for reader in test.readers]
    validation = identity_of_data(tested[0]) if tested else None
    return Lineage(setup, start, schedule, precision, validation)


def identity_of_data(source: Source | Tables) -> str:
    if isinstance(source, Records | Tables):
        return source.identity()
    return fingerprint(source.names, source.labels.tolist())


def _content(feed: Feed | TableFeed) -> object:
    if isinstance(feed, TableFeed):
        return identity_of_data(feed.source)
    return identity_of_data(feed.source), blob_digest({"mean": [np.asarray(feed.mean)]})


def _essentials(layer: Message) -> object:
    spec = without_paths(layer)
    spec.ClearField("include")
    spec.ClearField("exclude")
    if spec.data_param.HasField("prefetch"):
        spec.data_param.ClearField("prefetch")
    return schema.as_plain(spec)


def _update_rule(solver: SolverFile) -> object:
    spec: Message = schema.clone(solver.spec)
    for field, value in spec.ListFields():
        if field.name in (*WITHOUT_EFFECT, *SCHEDULE) or value == field.default_value:
            spec.ClearField(field.name)
    return schema.as_plain(spec), solver.method.upper()
