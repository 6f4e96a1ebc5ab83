"""Caffemodels, and how their layers are matched to a net's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from ..runtime.errors import InputError, some
from . import wire
from .fillers import fill
from .graph import Graph, Layer
from .shapes import Shape, show

Weights = dict[str, list[np.ndarray]]

# Field numbers of (name, blobs) in each generation of layer.
_CURRENT, _V1, _V0 = (1, 7), (4, 6), (1, 50)
_LAYER, _OLD_LAYER = 100, 2


def read_weights(path: str | PathLike[str]) -> Weights:
    """The float32 blobs of each layer that has any, by layer name, from a caffemodel of any age."""
    path = Path(path)
    weights: Weights = {}
    with wire.reading(path, "model") as reader:
        for number, span in reader.fields(reader.whole):
            if number == 1 and isinstance(span, int) and path.suffix == ".solverstate":
                raise wire.Malformed("it is a solver state. Resume from it with --snapshot")
            if number not in (_LAYER, _OLD_LAYER) or not isinstance(span, slice):
                continue
            name, blobs = _CURRENT if number == _LAYER else _V1
            if number == _OLD_LAYER and (inner := reader.spans(span, 1)):
                span, (name, blobs) = inner[0], _V0
            if found := reader.spans(span, blobs):
                weights[reader.text(span, name)] = [reader.blob(blob) for blob in found]
        if not weights:
            raise wire.Malformed("it holds no weights")
    return weights


def write_weights(path: str | PathLike[str], weights: Mapping[str, Sequence[np.ndarray]]) -> None:
    """Write blobs by layer name as a caffemodel."""
    wire.write(Path(path), encode(weights))


def encode(
    weights: Mapping[str, Sequence[np.ndarray]], graph: Graph | None = None
) -> list[wire.Piece]:
    """A caffemodel's pieces. With `graph`, it also records the net's name and the layers' types."""
    types = {layer.name: layer.type for layer in graph.learned} if graph else {}
    pieces = wire.text(1, graph.name if graph else "")
    for name, blobs in weights.items():
        layer = wire.text(1, name) + (wire.text(2, types[name]) if name in types else [])
        for blob in blobs:
            layer += wire.nested(_CURRENT[1], wire.blob(np.asarray(blob)))
        pieces += wire.nested(_LAYER, layer)
    return pieces


def fits(blob: np.ndarray, shape: Shape) -> bool:
    """Old files pad every shape to four axes, on the left."""
    return blob.shape in (shape, (1,) * (4 - len(shape)) + shape)


def fit_layer(layer: Layer, blobs: list[np.ndarray], origin: str) -> list[np.ndarray]:
    shapes = [param.shape for param in layer.params]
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


def match(graph: Graph, weights: Weights, origin: str) -> Match:
    """Pair a file's layers with a net's by name, as Caffe does, and account for the rest."""
    copied = {
        layer.name: fit_layer(layer, weights[layer.name], origin)
        for layer in graph.learned
        if layer.name in weights
    }
    fresh = [layer.name for layer in graph.learned if layer.name not in weights]
    if weights and not copied:
        raise InputError(
            f"no layer of {origin} ({some(list(weights))}) "
            f"matches a layer of {graph.origin} ({some(fresh)})"
        )
    if broken := [n for n, blobs in copied.items() if not all(map(is_finite, blobs))]:
        raise InputError(f"{origin} holds NaN or infinite values in {some(broken)}")
    return Match(copied, fresh, [name for name in weights if name not in copied])


def is_finite(blob: np.ndarray) -> bool:
    return bool(np.isfinite(blob.min()) and np.isfinite(blob.max()))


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
    values |= {param.key: fill(param, rng) for param in graph.params if param.key not in values}
    return {layer.name: [values[param.key] for param in layer.params] for layer in graph.learned}
