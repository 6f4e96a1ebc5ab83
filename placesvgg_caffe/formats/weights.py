"""Caffemodels."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from . import wire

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
    weights: Mapping[str, Sequence[np.ndarray]],
    net_name: str = "",
    types: Mapping[str, str] | None = None,
) -> list[wire.Piece]:
    """A caffemodel's pieces. `types` has the type of each layer, by its name."""
    pieces = wire.text(1, net_name)
    for name, blobs in weights.items():
        layer = wire.text(1, name)
        if types:
            layer += wire.text(2, types[name])
        for blob in blobs:
            layer += wire.nested(_CURRENT[1], wire.blob(np.asarray(blob)))
        pieces += wire.nested(_LAYER, layer)
    return pieces


def is_finite(blob: np.ndarray) -> bool:
    return bool(np.isfinite(blob.min()) and np.isfinite(blob.max()))
