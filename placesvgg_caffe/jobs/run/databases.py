"""A run's training and validation databases."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from ...data.imageset import ImageSet
from ...data.layouts import training_split
from ...data.pack import PackOptions, pack
from ...data.records import MEAN_FILE, Records
from ...data.sources import Source
from ...formats.database import DATA_FILE, is_database
from ...formats.mean import per_channel, read_mean
from ...runtime.errors import InputError
from .folder import RunFolder, fingerprint

SPLITS = ("train", "val")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Data:
    layout: str
    train: Source
    val: Source

    @property
    def class_count(self) -> int:
        if self.train.classes:
            return len(self.train.classes)
        if isinstance(self.train, ImageSet):
            return int(self.train.labels.max()) + 1
        if counts := self.train.summary().get("label_counts"):
            return max(map(int, counts)) + 1
        raise InputError(f"{self.train.origin} needs a labels.txt, with one class name per line")


def open_data(folder: Path, size: int, seed: int) -> Data:
    """A data set's images, or the databases that were already packed from it."""
    packed = [folder / f"{split}_lmdb" for split in SPLITS]
    if not all(map(is_database, packed)):
        split = training_split(folder, seed)
        return Data(split.layout, split.train.present(), split.test.present())
    train, val = map(Records, packed)
    for records in (train, val):
        if (found := records.load(0)[0].shape[:2]) != (size, size):
            raise InputError(
                f"{records.origin} holds images of {found[0]} x {found[1]}, but this recipe needs "
                f"{size} x {size}. Give --data the photographs instead"
            )
    if not (train.origin / MEAN_FILE).exists():
        raise InputError(f"{train.origin} needs its mean, as {MEAN_FILE} in that folder")
    return Data("packed databases", train, val)


def state_of(images: ImageSet) -> str:
    """Changes when any file is added, removed, relabelled or rewritten."""
    total = hashlib.sha256()
    for name, label in zip(images.names, images.labels.tolist()):
        status = os.stat(os.path.join(images.root, name))
        total.update(os.fsencode(f"{name}\0{label} {status.st_size} {status.st_mtime_ns}\n"))
    return total.hexdigest()


def provide(run: RunFolder, data: Data, options: PackOptions) -> None:
    for split, source in zip(SPLITS, (data.train, data.val)):
        target, stage = run.database(split), f"pack {split}"
        if isinstance(source, Records):
            if target.resolve() != source.origin.resolve():
                run.needs(stage, str(source.origin.resolve()), [target], keep=[target])
                target.parent.mkdir(exist_ok=True)
                target.unlink(missing_ok=True)
                target.symlink_to(source.origin.resolve())
            continue
        if target.is_symlink():  # a user's own database, which packing must not replace
            target.unlink()
        key = fingerprint(state_of(source), source.classes, options)
        if run.needs(stage, key, [target / DATA_FILE]):
            pack(source, target, options)
            run.finish(stage)
        else:
            log.info(f"Reusing {target}")


def content_of(run: RunFolder, split: str) -> object:
    """Something that stays the same when the same images are packed again."""
    records = Records(run.database(split))
    status = (records.origin / DATA_FILE).stat()
    return [records.summary() or (status.st_size, status.st_mtime_ns), records.classes]


def mean_of(run: RunFolder) -> tuple[float, ...]:
    return per_channel(read_mean(run.database("train") / MEAN_FILE))
