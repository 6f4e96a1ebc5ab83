"""What a caffemodel says about its training, beyond its blobs.

Ours carry a record that Caffe skips: JSON, and the mean. Caffe's own snapshots hold their layers,
whose wiring and transform tell part of the same.
"""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..formats import prototxt
from ..formats.mean import from_values
from ..formats.schema import Message
from ..formats.weights import Record, Weights, read_record, read_weights
from ..net import messages
from ..net.deploying import image_source
from ..net.layers import type_of
from ..net.stored import read_stored_net
from ..net.wiring import is_wired
from ..runtime.errors import InputError
from .lineage import Lineage

FORMAT = 1
# Earlier releases read a record without these.
_LATER_FIELDS = ("is_cut_off", "resize", "head_sample", "folded_from")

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
    is_cut_off: bool = False  # it was imported without the layers that give its class scores
    resize: str | None = None  # None is Caffe's
    head_sample: list[str] = field(default_factory=list)  # of the images that only its SVM saw
    folded_from: str | None = None  # the identity of the snapshot, which has BatchNorm

    def of_snapshot(self, weights: Weights, iteration: int) -> "Provenance":
        lineage = self.lineage and replace(self.lineage, iteration=iteration)
        return replace(self, lineage=lineage, identity=blob_digest(weights))

    def layers(self) -> Message | None:
        if self.net is None:
            return None
        return prototxt.parse_text(self.net, messages.Net(), "the net in the weights' record")

    def as_json(self) -> dict[str, Any]:
        """Everything but the mean."""
        unused = [key for key in _LATER_FIELDS if not getattr(self, key)]
        return {key: value for key, value in asdict(self).items() if key not in ("mean", *unused)}

    @classmethod
    def from_json(cls, stored: dict[str, Any], mean: np.ndarray | None) -> "Provenance":
        values = dict(stored)
        for key in ("size", "crop"):
            values[key] = stored[key] and tuple(stored[key])
        values["lineage"] = stored["lineage"] and Lineage(**stored["lineage"])
        return cls(mean=mean, **values)

    def as_record(self) -> Record:
        return Record(json.dumps({"format": FORMAT, **self.as_json()}), self.mean)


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
    record = read_record(path)
    if record is None:
        return _from_layers(path)
    try:
        stored = json.loads(record.text)
        if stored.pop("format") != FORMAT:
            raise InputError(f"{path} was written by a later release; upgrade to read it")
        return Provenance.from_json(stored, record.mean)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is not a Caffe model: its record of its training is damaged"
        ) from None


def _from_layers(path: Path) -> Provenance:
    try:
        stored = read_stored_net(path)
    except InputError:  # its blobs may still be sound
        return Provenance()
    if not is_wired(stored):
        return Provenance()
    wiring = messages.Net()
    for layer in stored.layer:
        wiring.layer.add(name=layer.name, bottom=layer.bottom, top=layer.top)
    source = image_source(stored.layer)
    found = stated_by(source) if source else Provenance()
    return replace(found, net=prototxt.render(wiring))


def stated_by(source: Message) -> Provenance:
    """How a net's source prepares its images. One that is given finished values cannot say."""
    transform, listed = source.transform_param, source.image_data_param
    decodes = type_of(source).source in ("database", "list")
    if not (decodes or source.HasField("transform_param")):
        return Provenance()
    return Provenance(
        mean=None if transform.mean_file else from_values(transform.mean_value or [0]),
        mean_file=transform.mean_file or None,
        scale=as_typed(transform.scale),
        size=(listed.new_height, listed.new_width) if listed.new_height else None,
        crop=(transform.crop_size, transform.crop_size),
    )


def as_typed(value: float) -> float:
    """A float32 as the shortest decimal that stands for it: 0.02, not 0.019999999552965164."""
    return float(str(np.float32(value)))
