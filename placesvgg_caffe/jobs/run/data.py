"""A run's training and validation databases."""

import hashlib
import logging
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...data import benchmarks
from ...data.copies import copied_records
from ...data.folders import images_below
from ...data.imageset import ImageSet
from ...data.layouts import DataSet
from ...data.pack import PackOptions, pack, pack_without, renew_held_out
from ...data.records import LABELS_FILE, MEAN_FILE, SUMMARY_FILE, Records
from ...data.sources import HeldOut, Source, announce, open_data_set, split_of
from ...data.splits import Split, hold_out_by_seed, report_copies
from ...formats.database import DATA_FILE, is_lmdb
from ...formats.mean import per_channel, read_mean
from ...net.shapes import Shape, show
from ...runtime import outputs
from ...runtime.errors import InputError
from ...runtime.files import MIB, digest, fingerprint
from .folder import SPLITS, RunFolder
from .results import database

_HASHED_UP_TO = 1024 * MIB

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Data:
    train: Source
    val: Source
    key: str | None = None  # of what they come from; None if they are the run's own already
    copies: list[int] = field(default_factory=list)  # records of `val` to leave out

    @property
    def class_count(self) -> int:
        if self.train.classes:
            return len(self.train.classes)
        if isinstance(self.train, ImageSet):
            return int(self.train.labels.max()) + 1
        if counts := self.train.summary().get("label_counts"):
            return max(map(int, counts)) + 1
        raise InputError(f"{self.train.origin} needs a labels.txt, with one class name per line")


def state_of(images: ImageSet) -> str:
    """Changes when any file is added, removed, relabelled or rewritten."""
    total = hashlib.sha256()
    for name, label in zip(images.names, images.labels.tolist()):
        try:
            status = os.stat(os.path.join(images.root, name))
        except OSError:  # --skip-bad leaves it out
            continue
        total.update(os.fsencode(f"{name}\0{label} {status.st_size} {status.st_mtime_ns}\n"))
    return total.hexdigest()


def _content(folder: Path) -> str | None:
    """What a database holds now, or None if it cannot be read."""
    try:
        beside = [digest(folder / name) for name in (MEAN_FILE, LABELS_FILE, SUMMARY_FILE)]
        if beside[0]:
            read_mean(folder / MEAN_FILE)
        file = folder / DATA_FILE
        # The bytes tell of any damage, and without the risk of following a damaged index.
        is_small = file.stat().st_size <= _HASHED_UP_TO
        return fingerprint(digest(file) if is_small else Records(folder).identity(), beside)
    except (InputError, OSError):
        return None


def _own_databases(run: RunFolder) -> Data:
    return Data(Records(run.database("train")), Records(run.database("val")))


def _is_current(run: RunFolder, key: str) -> bool:
    """Then the search for copies, which reads many images, need not be made again."""
    stage = run.stages.get("data", {})
    if stage.get("key") != key:
        return False
    return stage.get("content") == [_content(run.database(split)) for split in SPLITS]


def open_data(run: RunFolder, path: Path, options: PackOptions, held_out: HeldOut | None) -> Data:
    """A data set's images, or the databases that were already packed from it. Writes nothing."""
    packed = [path / f"{split}_lmdb" for split in SPLITS]
    if all(map(is_lmdb, packed)):
        return _open_packed(run, Records(packed[0]), Records(packed[1]), options.shape)
    data = _without_folder(open_data_set(path), run.path)
    parts = [data.images, *(split.test for split in data.splits[:1])]
    parts = [part.locate()[0] if options.skip_bad else part.present() for part in parts]
    if len(set(data.images.labels.tolist())) < 2:
        raise InputError(f"{path} has images of only one class; a classifier needs at least two")
    inherited = list(held_out(parts[0])) if held_out and not data.splits else []
    key = fingerprint([(state_of(part), part.classes) for part in parts], options.key, inherited)
    if _is_current(run, key):
        announce(data.images)
        return _own_databases(run)
    if run.record["format1"] and not data.splits:
        split = hold_out_by_seed(parts[0], options.seed)
    else:
        split = split_of(data, lambda images: inherited)
    announce(split.train, "training images")
    announce(split.test, "validation images")
    return Data(split.train, split.test, key)


def _without_folder(data: DataSet, out: Path) -> DataSet:
    """A new run's folder is still empty, and among class folders it would pass for a class."""
    images, place = data.images, out.resolve()
    is_among_classes = place.parent == images.root.resolve() and place.name in (
        images.classes or ()
    )
    if not is_among_classes or any(images_below(place)):
        return data
    classes = [name for name in images.classes or () if name != place.name]
    images = images.under(classes)
    splits = [Split(images, split.test.under(classes)) for split in data.splits]
    return replace(data, images=images, splits=splits)


def _open_packed(run: RunFolder, train: Records, val: Records, shape: Shape) -> Data:
    for records in (train, val):
        if (found := records.load(0, shape[2])[0].shape) != shape:
            raise InputError(
                f"{records.origin} holds images of {show(found)}, but this recipe needs "
                f"{show(shape)}. Give --data the photographs instead"
            )
    if not (train.origin / MEAN_FILE).exists():
        raise InputError(f"{train.origin} needs its mean, as {MEAN_FILE} in that folder")
    log.info(f"{train.origin.parent}: packed databases")
    key = fingerprint(_content(train.origin), _content(val.origin))
    if _is_current(run, key):
        return _own_databases(run)
    data = Data(train, val, key)
    copies = copied_records(train, val)
    is_published = benchmarks.has_size_of_one(data.class_count, len(val))
    report_copies(copies, train, val, kept=is_published)
    if is_published or not copies:
        return data
    if val.origin.parent.resolve() == run.database("val").parent.resolve():
        raise InputError(
            f"the run would replace {val.origin} by a database without those copies, but it is an "
            "input. Choose another --out"
        )
    return replace(data, copies=copies)


def provide(run: RunFolder, data: Data, options: PackOptions) -> Data:
    """Make the run's databases hold this data."""
    if data.key is None:
        log.info(f"Reusing {run.database('train')} and {run.database('val')}")
        return data
    for split, source in zip(SPLITS, (data.train, data.val)):
        if isinstance(source, ImageSet):
            _pack(run, split, source, options)
        elif split == "val" and data.copies:
            _vacate(run, split)
            pack_without(source, data.copies, run.database(split))
            run.stages["pack val"] = {"content": _content(run.database(split))}
        else:
            _link(run, split, source)
    content = [_content(run.database(split)) for split in SPLITS]
    run.stages["data"] = {"key": data.key, "content": content}
    run.save()
    return _own_databases(run)


def _vacate(run: RunFolder, split: str) -> None:
    """Packing replaces only a database that this run packed, never a user's own."""
    target = run.database(split)
    if target.is_symlink():
        outputs.remove(target)
    elif target.exists() and f"pack {split}" not in run.stages:
        _shelve(run, split)


def _shelve(run: RunFolder, split: str) -> None:
    target, shelf = run.database(split), run.new_shelf(f"pack {split}")
    outputs.move(target, shelf / target.name)
    log.info(f"The run's earlier {target.name} is now in {shelf}")


def _pack(run: RunFolder, split: str, source: ImageSet, options: PackOptions) -> None:
    target, stage = run.database(split), f"pack {split}"
    _vacate(run, split)
    key = fingerprint(state_of(source), source.classes, options.key)
    before, content = run.stages.get(stage, {}), _content(target)
    if "content" in before:
        is_whole = content == before["content"]
    else:  # format 1 did not note what it had packed
        records = database(run, split)
        has_all = records is not None and records.summary().get("images") == len(source)
        has_mean = content is not None and (target / MEAN_FILE).exists()
        is_whole = has_all and has_mean and before.get("done", False)
    if is_whole and before.get("key") == key:
        log.info(f"Reusing {target}")
        renew_held_out(source, target)
    else:
        pack(source, target, options)
    run.stages[stage] = {"key": key, "content": _content(target)}
    run.save()


def _link(run: RunFolder, split: str, source: Records) -> None:
    target = run.database(split)
    is_folder = target.is_dir() and not target.is_symlink()
    if is_folder and _content(target) == _content(source.origin):  # itself, or a copy of it
        return
    if is_folder:
        _shelve(run, split)
    run.stages.pop(f"pack {split}", None)
    if target.resolve() != source.origin.resolve():
        outputs.link(target, source.origin.resolve())


def mean_of(run: RunFolder) -> tuple[float, ...]:
    return per_channel(read_mean(run.database("train") / MEAN_FILE))
