"""Fitting a caffemodel's layers to a net's, and drawing those that it lacks."""

from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np

from ..formats.weights import Weights, is_finite, read_weights
from ..runtime.errors import InputError, some
from .fillers import fill
from .graph import Graph, Layer
from .shapes import Shape, show


def fits(blob: np.ndarray, shape: Shape) -> bool:
    """Old files pad every shape to four axes, on the left."""
    return blob.shape in (shape, (1,) * (4 - len(shape)) + shape)


def fit_layer(layer: Layer, blobs: list[np.ndarray], origin: str) -> list[np.ndarray]:
    shapes, blobs = [param.shape for param in layer.params], layer.kind.arrange(blobs)
    if len(blobs) != len(shapes) or not all(map(fits, blobs, shapes)):
        found, needed = (", ".join(map(show, s)) for s in ([b.shape for b in blobs], shapes))
        raise InputError(
            f"layer {layer.name} has blobs of {found} in {origin}, but the net needs {needed}. "
            "Check that the two files belong together; to start the layer afresh, rename it"
        )
    return [blob.reshape(shape) for blob, shape in zip(blobs, shapes)]


@dataclass(frozen=True)
class Match:
    copied: Weights
    fresh: list[str]
    unused: list[str]

    def lines(self) -> list[str]:
        groups = {"Copied": list(self.copied), "Fresh": self.fresh, "Unused": self.unused}
        return [f"{title}: {some(names, 30) or 'none'}" for title, names in groups.items()]


def _with_shared(
    layer: Layer, blobs: list[np.ndarray], shared: dict[str, np.ndarray]
) -> list[np.ndarray]:
    """HDF5 keeps a shared parameter only in the first layer that has it."""
    filled = [
        blob if blob is not None and blob.size else shared.get(param.key)
        for param, blob in zip_longest(layer.params, blobs[: len(layer.params)])
    ]
    whole = [blob for blob in filled if blob is not None]
    return [*whole, *blobs[len(whole) :]] if len(whole) == len(filled) else blobs


def match(graph: Graph, weights: Weights, origin: str) -> Match:
    """Pair a file's layers with a net's by name, as Caffe does, and account for the rest."""
    copied: Weights = {}
    shared: dict[str, np.ndarray] = {}
    for layer in graph.learned:
        if blobs := _with_shared(layer, weights.get(layer.name, []), shared):
            copied[layer.name] = fit_layer(layer, blobs, origin)
            shared.update(zip((param.key for param in layer.params), copied[layer.name]))
    fresh = [layer.name for layer in graph.learned if layer.name not in copied]
    learned = {layer.name for layer in graph.learned}
    if bare := [x.name for x in graph.computed if x.name in weights and x.name not in learned]:
        raise InputError(
            f"{origin} has weights for {some(bare)}, where {graph.origin} takes none. "
            "Check that the two files belong together"
        )
    unchecked = {spec.name for spec in graph.unchecked}
    if weights and not copied and unchecked.isdisjoint(weights):
        raise InputError(
            f"no layer of {origin} ({some(list(weights))}) "
            f"matches a layer of {graph.origin} ({some(fresh)})"
        )
    if broken := [n for n, blobs in copied.items() if not all(map(is_finite, blobs))]:
        raise InputError(f"{origin} holds NaN or infinite values in {some(broken)}")
    used = {*copied, *unchecked}
    return Match(copied, fresh, [name for name in weights if name not in used])


def load_complete(graph: Graph, path: Path, weights: Weights | None = None) -> Match:
    """Weights for inference, which must fill every layer. `weights` saves reading them again."""
    found = match(graph, weights or read_weights(path), str(path))
    if found.fresh:
        raise InputError(
            f"{path} has no weights for these layers of {graph.origin}: {some(found.fresh, 30)}"
            + (f". It does hold {some(found.unused)}" if found.unused else "")
        )
    return found


def initialise(graph: Graph, given: Weights, seed: int) -> Weights:
    """Blobs for every layer: the given ones, and draws from the fillers for the rest."""
    rng = np.random.default_rng(seed)
    values = {
        param.key: blob
        for layer in graph.learned
        for param, blob in zip(layer.params, given.get(layer.name, []))
    }
    for param in graph.params:
        if param.key not in values:
            values[param.key] = fill(param.filler, param.shape, rng)
    return {layer.name: [values[param.key] for param in layer.params] for layer in graph.learned}
