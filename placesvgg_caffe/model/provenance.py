"""What a caffemodel says about its training, beyond its blobs.

Ours carry a record in a field of the net's message that Caffe skips: JSON, and the mean. Caffe's
own snapshots hold their layers, whose wiring and transform tell part of the same.
"""

import hashlib
import json
import os
import struct
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format

from ..formats import wire
from ..formats.mean import from_values
from ..formats.schema import Message
from ..formats.weights import Weights, read_weights
from ..net import messages
from ..runtime.errors import InputError
from .lineage import Lineage

FORMAT = 1
_RECORD, _JSON, _MEAN = 5000, 1, 2

Size = tuple[int, int]


@dataclass(frozen=True)
class Provenance:
    """Whatever is None is not known."""

    net: str | None = None  # the training net, as a prototxt without paths
    mean: np.ndarray | None = None
    mean_file: str | None = None  # all that Caffe keeps of a mean image
    scale: float | None = None
    size: Size | None = None
    crop: Size | None = None  # (0, 0) if the net saw whole images
    classes: list[str] | None = None
    names_inferred: bool = False  # from the folders in a numbered list's paths
    held_out: list[str] = field(default_factory=list)  # if we split its data: these images' marks
    sample: list[str] = field(default_factory=list)  # the marks of some of its training images
    lineage: Lineage | None = None
    identity: str | None = None  # only our own records have one

    def of_snapshot(self, weights: Weights, iteration: int) -> "Provenance":
        lineage = self.lineage and replace(self.lineage, iteration=iteration)
        return replace(self, lineage=lineage, identity=blob_digest(weights))

    def layers(self) -> Message | None:
        if self.net is None:
            return None
        return text_format.Parse(self.net, messages.Net(), allow_unknown_field=True)

    def as_json(self) -> dict[str, Any]:
        """Everything but the mean."""
        return {key: value for key, value in asdict(self).items() if key != "mean"}

    @classmethod
    def from_json(cls, stored: dict[str, Any], mean: np.ndarray | None) -> "Provenance":
        values = dict(stored)
        for key in ("size", "crop"):
            values[key] = stored[key] and tuple(stored[key])
        values["lineage"] = stored["lineage"] and Lineage(**stored["lineage"])
        return cls(mean=mean, **values)

    def pieces(self) -> list[wire.Piece]:
        """To go after a caffemodel's layers. Of several records, the last one counts."""
        record = wire.text(_JSON, json.dumps({"format": FORMAT, **self.as_json()}))
        if self.mean is not None:
            record += wire.nested(_MEAN, wire.blob(self.mean))
        return wire.nested(_RECORD, record)


def blob_digest(weights: Weights) -> str:
    total = hashlib.sha256()
    for name, blobs in weights.items():
        total.update(os.fsencode(name))
        for blob in blobs:
            total.update(np.ascontiguousarray(blob, "<f4").data)
    return total.hexdigest()[:20]


def identity_of(path: Path, weights: Weights | None = None) -> str:
    """What a caffemodel's weights are known by, whichever file they are in."""
    return read_provenance(path).identity or blob_digest(weights or read_weights(path))


def read_provenance(path: Path) -> Provenance:
    with wire.reading(path, "model") as reader:
        records = reader.spans(reader.whole, _RECORD)
        if not records:
            return _from_layers(reader)
        means = reader.spans(records[-1], _MEAN)
        try:
            stored = json.loads(reader.text(records[-1], _JSON))
            if stored.pop("format") != FORMAT:
                raise InputError(f"{path} was written by a later release; upgrade to read it")
            return Provenance.from_json(stored, reader.blob(means[0]) if means else None)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise wire.Malformed("its record of its training is damaged") from None


@dataclass(frozen=True)
class _Fields:
    """Field numbers, in one generation of layer."""

    name: int
    bottom: int
    top: int
    transform: int
    data: int
    image_data: int


_LAYERS = {100: _Fields(1, 3, 4, 100, 107, 115), 2: _Fields(4, 2, 3, 36, 11, 15)}
_V0_LAYER, _V0_NAME = 1, 1
_TRANSFORM = {"scale": 1, "crop_size": 3, "mean_file": 4, "mean_value": 5}
_OLD_TRANSFORM = {"scale": 2, "mean_file": 3, "crop_size": 5}  # inside the source's own parameters
_NEW_HEIGHT, _NEW_WIDTH = 9, 10


def _from_layers(reader: wire.Reader) -> Provenance:
    net, sources = messages.Net(), []
    for number, span in reader.fields(reader.whole):
        if number not in _LAYERS or not isinstance(span, slice):
            continue
        fields = _LAYERS[number]
        oldest = reader.spans(span, _V0_LAYER) if number == 2 else []
        name = reader.text(oldest[0], _V0_NAME) if oldest else reader.text(span, fields.name)
        bottoms, tops = reader.texts(span, fields.bottom), reader.texts(span, fields.top)
        try:
            net.layer.add(name=name, bottom=bottoms, top=tops)
        except ValueError:  # a name that is not UTF-8
            return Provenance()
        if reader.spans(span, fields.data) or reader.spans(span, fields.image_data):
            sources.append(_from_data_layer(reader, span, fields))
    # With several sources, nothing here says which one holds the images.
    found = sources[0] if len(sources) == 1 else Provenance()
    return replace(found, net=text_format.MessageToString(net))


def _from_data_layer(reader: wire.Reader, layer: slice, fields: _Fields) -> Provenance:
    image_data = reader.spans(layer, fields.image_data)
    homes = [(span, _OLD_TRANSFORM) for span in (*reader.spans(layer, fields.data), *image_data)]
    homes += [(span, _TRANSFORM) for span in reader.spans(layer, fields.transform)]
    scale, crop, mean_file, values = 1.0, 0, "", []
    for span, numbers in homes:
        scale = (_floats(reader, span, numbers["scale"]) or [scale])[-1]
        crop = reader.integer(span, numbers["crop_size"]) or crop
        mean_file = reader.text(span, numbers["mean_file"]) or mean_file
        values += _floats(reader, span, numbers.get("mean_value", 0))
    size = None
    if image_data and reader.integer(image_data[0], _NEW_HEIGHT):
        size = reader.integer(image_data[0], _NEW_HEIGHT), reader.integer(image_data[0], _NEW_WIDTH)
    return Provenance(
        mean=None if mean_file else from_values(values or [0]),
        mean_file=mean_file or None,
        scale=as_typed(scale),
        size=size,
        crop=(crop, crop),
    )


def _floats(reader: wire.Reader, span: slice, number: int) -> list[float]:
    data = b"".join(reader.raw(found) for found in reader.spans(span, number))
    return list(struct.unpack(f"<{len(data) // 4}f", data[: len(data) // 4 * 4]))


def as_typed(value: float) -> float:
    """A float32 as the shortest decimal that stands for it: 0.02, not 0.019999999552965164."""
    return float(str(np.float32(value)))
