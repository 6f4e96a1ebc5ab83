"""A training or test net together with the data that its layers read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..formats.schema import Message
from ..net.building import build_graph
from ..net.graph import Graph, Layer
from ..net.shapes import Shape
from ..net.solver import NetSource
from ..runtime.errors import InputError
from .feed import Batch, Feed


@dataclass(frozen=True)
class FedNet:
    graph: Graph
    feeds: list[tuple[Layer, Feed]]

    def batches(self, number: int, seed: int, whole: bool = False) -> list[Batch]:
        """Batch `number` of every data layer."""
        batches = [feed.batch(number, seed, whole) for _, feed in self.feeds]
        for (layer, feed), batch in zip(self.feeds, batches):
            if problem := self.label_problem(layer, feed, batch.labels):
                raise InputError(problem)
        return batches

    def label_problem(self, layer: Layer, feed: Feed, labels: np.ndarray) -> str | None:
        """Caffe would read outside its scores, and carry on."""
        for reader, classes, ignored in self.graph.label_limits(layer.tops[-1]):
            used = labels[labels != ignored]
            if used.size and (used.min() < 0 or used.max() >= classes):
                one_based = used.min() == 1 and used.max() == classes
                return (
                    f"{feed.source.origin} has labels from {used.min()} to {used.max()}, outside "
                    f"[0, {classes}): layer {reader.name} is given num_output {classes}. "
                ) + (
                    "They look 1-based; Caffe counts from 0"
                    if one_based
                    else "Correct the labels, or generate the net with the right --classes"
                )
        return None


def open_net(source: NetSource, base: Path) -> FedNet:
    feeds = []

    def data_shape(spec: Message, training: bool) -> list[Shape]:
        feeds.append(Feed(spec, base, training))
        return [feeds[-1].shape]

    graph = build_graph(source.net, source.origin, source.state, data_shape)
    readers = [layer for layer in graph.sources if layer.kind.reads_data]
    return FedNet(graph, list(zip(readers, feeds)))
