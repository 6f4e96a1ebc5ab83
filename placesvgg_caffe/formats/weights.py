"""Caffemodels, in protobuf of any age or in HDF5."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..runtime import outputs
from ..runtime.errors import InputError
from . import hdf5, wire

Weights = dict[str, list[np.ndarray]]

_NET_NAME, _LAYER, _OLD_LAYER = 1, 100, 2
_TYPE, _V0_LAYER = 2, 1
# Field numbers of (name, blobs) in each generation of layer.
_CURRENT, _V1, _V0 = (1, 7), (4, 6), (1, 50)
# Ours, which Caffe skips: a field of the net, or a group beside "data".
_RECORD, _RECORD_TEXT, _RECORD_MEAN = 5000, 1, 2
_RECORD_GROUP = "placesvgg"


class Record(NamedTuple):
    """What we note in a caffemodel about its training."""

    text: str
    mean: np.ndarray | None


class StoredLayer(NamedTuple):
    """A layer's message without its blobs. A V0 layer lies inside a V1 layer."""

    is_old: bool
    message: bytes
    oldest: bytes | None


def _layers(reader: wire.Reader) -> Iterator[tuple[slice, slice, tuple[int, int]]]:
    """Each layer's span, that of the message with its name and blobs, and their numbers."""
    for number, span in reader.fields(reader.whole):
        if number == _LAYER and isinstance(span, slice):
            yield span, span, _CURRENT
        elif number == _OLD_LAYER and isinstance(span, slice):
            inner = reader.spans(span, _V0_LAYER)
            yield (span, inner[0], _V0) if inner else (span, span, _V1)


def read_weights(path: str | PathLike[str]) -> Weights:
    """The float32 blobs of each layer that has any, by layer name, from a caffemodel of any age."""
    path = Path(path)
    if hdf5.is_hdf5(path):
        return _read_hdf5(path)
    weights: Weights = {}
    with wire.reading(path, "model") as reader:
        _refuse_state(path, reader)
        for _, span, (name, blobs) in _layers(reader):
            if found := reader.spans(span, blobs):
                weights[reader.text(span, name)] = [reader.blob(blob) for blob in found]
        if not weights:
            raise wire.Malformed("it holds no weights")
    return weights


def _refuse_state(path: Path, reader: wire.Reader) -> None:
    number, value = next(reader.fields(reader.whole))
    if number == 1 and isinstance(value, int) and path.suffix == ".solverstate":
        raise wire.Malformed("it is a solver state. Resume from it with --snapshot")


def _read_hdf5(path: Path) -> Weights:
    with hdf5.reading(path, "model") as file:
        if "history" in file:
            raise ValueError("it is a solver state. Resume from it with --snapshot")
        groups = hdf5.groups_below(file["data"]) if hasattr(file.get("data"), "visit") else []
        weights = {name: blobs for name, group in groups if (blobs := hdf5.read_numbered(group))}
        if not weights:
            raise ValueError("it holds no weights")
    return weights


def read_layers(path: Path) -> tuple[bytes, list[StoredLayer]]:
    """The net's own fields, and its layers. HDF5 keeps neither."""
    if hdf5.is_hdf5(path):
        return b"", []
    layers = []
    with wire.reading(path, "model") as reader:
        _refuse_state(path, reader)
        for outer, inner, numbers in _layers(reader):
            bare = reader.without(inner, numbers[1])
            if numbers is _V0:
                layers.append(StoredLayer(True, reader.without(outer, _V0_LAYER), bare))
            else:
                layers.append(StoredLayer(numbers is _V1, bare, None))
        return reader.without(reader.whole, _LAYER, _OLD_LAYER, _RECORD), layers


def read_record(path: Path) -> Record | None:
    if hdf5.is_hdf5(path):
        with hdf5.reading(path, "model") as file:
            if (group := file.get(_RECORD_GROUP)) is None:
                return None
            mean = hdf5.read_blob(group["mean"]) if "mean" in group else None
            return Record(group["json"][()].decode(), mean)
    with wire.reading(path, "model") as reader:
        if not (records := reader.spans(reader.whole, _RECORD)):
            return None
        means = reader.spans(records[-1], _RECORD_MEAN)  # of several records, the last one counts
        return Record(
            reader.text(records[-1], _RECORD_TEXT), reader.blob(means[0]) if means else None
        )


def write_weights(path: str | PathLike[str], weights: Mapping[str, Sequence[np.ndarray]]) -> None:
    """Write blobs by layer name as a caffemodel."""
    write_model(Path(path), weights)


def write_model(
    path: Path,
    weights: Mapping[str, Sequence[np.ndarray]],
    net_name: str = "",
    types: Mapping[str, str] | None = None,
    record: Record | None = None,
    durable: bool = False,
) -> None:
    """`types` has the type of each layer, by its name. As in Caffe, .h5 means HDF5."""
    if path.suffix == hdf5.SUFFIX:
        if problem := hdf5.naming_problem(weights):
            raise InputError(f"cannot write {path}: {problem}")
        with hdf5.writing(path, durable) as file:
            for name, blobs in weights.items():
                hdf5.write_numbered(file.require_group(f"data/{name}"), blobs)
            if record:
                _put_record(file, record)
        return
    pieces = wire.text(_NET_NAME, net_name)
    for name, blobs in weights.items():
        layer = wire.text(_CURRENT[0], name)
        if types:
            layer += wire.text(_TYPE, types[name])
        for blob in blobs:
            layer += wire.nested(_CURRENT[1], wire.blob(np.asarray(blob)))
        pieces += wire.nested(_LAYER, layer)
    wire.write(path, pieces + (record_pieces(record) if record else []), durable)


def add_record(path: Path, record: Record) -> None:
    """To a caffemodel that Caffe has just written."""
    if hdf5.is_hdf5(path):
        with hdf5.amending(path) as file:
            _put_record(file, record)
    else:
        with outputs.appending(path) as stream:
            wire.put(stream, record_pieces(record))


def record_pieces(record: Record) -> list[wire.Piece]:
    """To go after a caffemodel's layers."""
    pieces = wire.text(_RECORD_TEXT, record.text)
    if record.mean is not None:
        pieces += wire.nested(_RECORD_MEAN, wire.blob(record.mean))
    return wire.nested(_RECORD, pieces)


def _put_record(file: Any, record: Record) -> None:
    file.pop(_RECORD_GROUP, None)
    group = file.create_group(_RECORD_GROUP)
    group["json"] = np.bytes_(record.text)
    if record.mean is not None:
        group["mean"] = record.mean


def is_finite(blob: np.ndarray) -> bool:
    return bool(np.isfinite(blob.min()) and np.isfinite(blob.max()))
