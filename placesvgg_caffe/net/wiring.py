"""Whether a deploy net is the net that its weights were trained in. Only layers with weights are
compared, and a net may leave out auxiliary heads or its end."""

from collections.abc import Collection, Iterable
from itertools import takewhile

import numpy as np

from ..formats.schema import Message
from ..formats.weights import Weights
from ..runtime.errors import InputError, some
from .graph import Graph

Feeders = dict[str, set[str]]  # for each layer with weights, the nearest such layers below it


def is_wired(net: Message) -> bool:
    """Many files list their layers, but not what each reads."""
    return any(layer.bottom for layer in net.layer)


def _feeders(layers: Iterable[Message], learned: Collection[str]) -> Feeders:
    writers: dict[str, set[str]] = {}
    feeders = {}
    for layer in layers:
        below = set().union(*(writers.get(bottom, ()) for bottom in layer.bottom))
        if layer.name in learned:
            feeders[layer.name], below = below, {layer.name}
        writers.update(dict.fromkeys(layer.top, below))
    return feeders


def _width(blobs: list[np.ndarray], axis: int) -> int:
    """A layer's outputs (axis 0) or inputs (axis 1). Old files pad a matrix to four axes."""
    shape = blobs[0].shape
    shape = shape[2:] if len(shape) == 4 and shape[:2] == (1, 1) else shape
    return shape[min(axis, len(shape) - 1)] if shape else 1


def _guess_feeders(graph: Graph, weights: Weights, deployed: Feeders) -> Feeders:
    """For a file that only lists its layers in order. Layers that the deploy net lacks were part
    of the trunk if they hand on as many channels as they took, and otherwise were a head."""
    feeders = dict(deployed)
    classes = _width(list(weights.values())[-1], 0)
    width, last = graph.sources[0].outputs[0][1], None
    skipped: list[str] = []
    for name, blobs in weights.items():
        if name not in deployed:
            skipped.append(name)
            continue
        if skipped and _width(weights[skipped[-1]], 0) == width:
            is_head = width == classes and weights[skipped[-1]][0].squeeze().ndim == 2
            feeders[name] = deployed[name] if is_head else {skipped[-1]}
        width, last, skipped = _width(blobs, 0), name, []
    if skipped and last and _width(weights[skipped[0]], 1) == width:
        feeders[skipped[0]] = {last}
    return feeders


def compare_wiring(
    graph: Graph, weights: Weights, trained: Message | None, origin: str
) -> set[str]:
    """Stop if the nets differ. Returns the deploy net's layers that fed others in training."""
    deployed = _feeders((layer.spec for layer in graph.layers), weights)
    if trained is not None:
        feeders = _feeders(trained.layer, weights)
    else:
        feeders = _guess_feeders(graph, weights, deployed)
    for name, below in deployed.items():
        if feeders.get(name, below) != below:
            then, now = (some(sorted(names)) or "the input" for names in (feeders[name], below))
            unused = [other for other in weights if other not in deployed]
            raise InputError(
                f"{origin} was trained in another net than {graph.origin}: its layer {name} read "
                f"from {then}, but here it reads from {now}. "
                + (f"This net lacks {some(unused)}. " if unused else "")
                + "Give the deploy file that belongs to these weights"
            )
    return set().union(*feeders.values()) & set(deployed)


def added_gain(graph: Graph, trained: Message | None) -> float:
    """Some deploy files do with a Power layer what the data layer's scale did in training."""
    known = {layer.name for layer in trained.layer} if trained else set()
    gain = 1.0
    for layer in takewhile(lambda layer: not layer.params, graph.layers):
        mixture = layer.traits.mixture
        if mixture and len(mixture.weights) == 1 and layer.name not in known:
            gain *= mixture.weights[0] or 1
    return gain
