"""A training or test net together with the data that its layers read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..formats.schema import Message
from ..net import messages
from ..net.building import build_partly
from ..net.fillers import fill
from ..net.graph import Graph, Layer
from ..net.layers import type_of
from ..net.layers.sources import for_each_top
from ..net.shapes import Shape
from ..net.solver import NetSource
from ..runtime.errors import InputError
from .feed import Batch, Feed
from .tables import TableFeed


@dataclass(frozen=True)
class FedNet:
    graph: Graph
    feeds: list[tuple[Layer, Feed]]  # of images
    tables: list[tuple[Layer, TableFeed]]

    @property
    def readers(self) -> list[Feed | TableFeed]:
        return [*(feed for _, feed in self.feeds), *(table for _, table in self.tables)]

    def batches(self, number: int, seed: int, whole: bool = False) -> list[Batch]:
        """Batch `number` of every layer that reads images."""
        batches = [feed.batch(number, seed, whole) for _, feed in self.feeds]
        for (layer, feed), batch in zip(self.feeds, batches):
            self._require_labels(labels_of(layer), feed.source.origin, batch.labels)
        return batches

    def arrays(self, number: int, seed: int) -> dict[str, np.ndarray]:
        """The other input blobs of that batch, which need no preparing."""
        arrays = {}
        for layer, table in self.tables:
            for top, values in zip(layer.tops, table.batch(number, seed)):
                self._require_labels(top, table.source.origin, values)
                arrays[top] = values
        for layer in self.graph.sources:
            if not layer.kind.reads_data:
                arrays |= _filled(layer, np.random.default_rng([seed, 3, number, len(arrays)]))
        return arrays

    def _require_labels(self, top: str, origin: Path, labels: np.ndarray) -> None:
        if problem := self.label_problem(top, origin, labels):
            raise InputError(problem)

    def label_problem(self, top: str, origin: Path, labels: np.ndarray) -> str | None:
        """Caffe would read outside its scores, and carry on."""
        for reader, classes, ignored in self.graph.label_limits(top):
            used = labels[labels != ignored]
            if used.size and not (used.min() >= 0 and used.max() < classes):
                one_based = used.min() == 1 and used.max() == classes
                return (
                    f"{origin} has labels from {used.min():.10g} to {used.max():.10g}, outside "
                    f"[0, {classes}): layer {reader.name} is given num_output {classes}. "
                ) + (
                    "They look 1-based; Caffe counts from 0"
                    if one_based
                    else "Correct the labels, or generate the net with the right --classes"
                )
        return None


def labels_of(layer: Layer) -> str:
    """The top that has the labels of a layer that reads images, if it has more than the images."""
    return layer.tops[:2][-1]


def _filled(layer: Layer, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Zeros, unless a DummyData layer says otherwise."""
    stated = layer.spec.dummy_data_param.data_filler or [messages.Filler()]
    fillers = for_each_top(stated, len(layer.tops), "data_filler")
    return {
        top: fill(filler, shape, rng)
        for top, filler, shape in zip(layer.tops, fillers, layer.outputs)
    }


def open_net(source: NetSource, base: Path) -> FedNet:
    """Whether its graph may lack anything is for the engine to say."""
    feeds: dict[str, Feed] = {}
    tables: dict[str, TableFeed] = {}

    def data_shape(spec: Message, training: bool) -> list[Shape]:
        if not spec.top:
            raise InputError("it has no top")
        if type_of(spec).source == "tables":
            tables[spec.top[0]] = TableFeed(spec, base)
            return tables[spec.top[0]].source.row_shapes
        feeds[spec.top[0]] = Feed(spec, base, training)
        return [feeds[spec.top[0]].shape]

    graph = build_partly(source.net, source.origin, source.state, data_shape)
    readers = [(layer, layer.tops[0]) for layer in graph.sources if layer.kind.reads_data]
    return FedNet(
        graph,
        [(layer, feeds[top]) for layer, top in readers if top in feeds],
        [(layer, tables[top]) for layer, top in readers if top in tables],
    )
