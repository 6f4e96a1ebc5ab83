"""What a model's files, other than its weights, say about its images and classes."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np

from ..data.label_files import read_classes
from ..data.records import LABELS_FILE, MEAN_FILE, Records
from ..data.tables import Tables
from ..data.views import Size
from ..formats.database import is_lmdb
from ..formats.foreign import unknown_fields
from ..formats.mean import read_mean
from ..formats.schema import Message
from ..formats.weights import Weights
from ..net import messages
from ..net.deploying import Deployable, find_deploy
from ..net.layers import type_of
from ..net.text import read_net
from ..runtime.errors import InputError, some
from .files import TRAIN_VAL_FILE, ModelFiles, find_named, folders_above, nets_in
from .preprocessing import sidecar_of
from .provenance import Provenance, stated_by

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Surroundings:
    net: Path | None = None  # the prototxt, beside which there may be a .json
    train_val: Path | None = None  # the prototxt with these two data layers
    testing: Provenance = Provenance()
    training: Provenance = Provenance()
    training_net: Message | None = None
    has_rival_nets: bool = False  # several could be the one that the weights were trained in
    # The files that a folder holds under the usual names.
    loose_mean: np.ndarray | None = None
    labels: Path | None = None

    def loose_classes(self, outputs: int | None) -> list[str] | None:
        """DIGITS leaves a stock net's outputs as they are, however few the classes."""
        classes = read_classes(self.labels) if self.labels else None
        if classes and outputs and len(classes) > outputs:
            raise InputError(f"{self.labels} has {len(classes)} names for {outputs} outputs")
        return classes


def read_surroundings(files: ModelFiles, deploy: Deployable, weights: Weights) -> Surroundings:
    found, folder = Surroundings(files.net), files.folder
    if files.net and sidecar_of(files.net).exists():
        return found
    train_val = files.net
    if folder and deploy.stated_shape:
        fitting = training_nets_in(folder, weights)
        found = replace(found, has_rival_nets=len(fitting) > 1)
        if len(fitting) == 1:
            train_val = fitting[0]
            deploy = find_deploy(read_net(train_val), str(train_val), weights)
    if train_val and deploy.source:
        testing = _of_testing(deploy.source, deploy.input, train_val)
        training = stated_by(deploy.training_source or deploy.source)
        training = with_mean_file(training, train_val, says_so=False)
        found = replace(found, train_val=train_val, testing=testing, training=training)
    if train_val and not deploy.stated_shape:
        found = replace(found, training_net=messages.Net(layer=deploy.training_layers))
    if not folder:
        return found
    database = PureWindowsPath(deploy.source.data_param.source if deploy.source else "")
    mean, labels = (_of_data_set(database, name, folder) for name in (MEAN_FILE, LABELS_FILE))
    return replace(found, loose_mean=read_mean(mean) if mean else None, labels=labels)


def training_nets_in(folder: Path, learned: Collection[str]) -> list[Path]:
    """Its train_val.prototxt, or else its nets with a loss that have all of these layers."""
    if (folder / TRAIN_VAL_FILE).is_file():
        return [folder / TRAIN_VAL_FILE]
    found = []
    for path in nets_in(folder):
        with suppress(InputError):  # a solver, or another model's broken file
            layers = read_net(path).layer
            has_loss = any(type_of(layer).is_loss for layer in layers)
            if has_loss and {layer.name for layer in layers} >= set(learned):
                found.append(path)
    return found


def _of_data_set(database: PureWindowsPath, name: str, folder: Path) -> Path | None:
    """A file in the model's folder, or in the one next to it that holds its database."""
    places = [folder]
    if database.parent.name:
        places.append(folder.resolve().parent / database.parent.name)
    return next((place / name for place in places if (place / name).is_file()), None)


def with_mean_file(said: Provenance, speaker: Path, says_so: bool = True) -> Provenance:
    """With the mean that it names, if that file can be found."""
    if not said.mean_file or not (file := find_named(said.mean_file, speaker)):
        return said
    if says_so:
        log.info(f"{speaker} names the mean {said.mean_file}, which is taken to be {file}")
    return replace(said, mean=read_mean(file))


def _of_testing(source: Message, top: str, net: Path) -> Provenance:
    said = stated_by(source)
    if type_of(source).reads_data and (unknown := list(unknown_fields(source))):
        log.warning(f"{net}: layer {source.name} is passed over, because of {some(unknown)}")
        return Provenance(crop=said.crop)
    return replace(with_mean_file(said, net), size=said.size or _size_of_records(source, top, net))


def _size_of_records(source: Message, top: str, net: Path) -> Size | None:
    """If they happen to be there."""
    for base in (Path(), *folders_above(net)):
        with suppress(InputError):
            if listed := source.hdf5_data_param.source:
                (row,) = Tables(base / listed, base, [top]).row_shapes
                return (row[1], row[2]) if len(row) == 3 else None
            if source.data_param.source and is_lmdb(base / source.data_param.source):
                records = Records(base / source.data_param.source)
                sizes = {records.load(n)[0].shape[:2] for n in range(min(8, len(records)))}
                return sizes.pop() if len(sizes) == 1 else None
    return None
