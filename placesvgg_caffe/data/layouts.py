"""Working out what a data set's folder holds, however it was downloaded and unpacked."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from ..runtime.errors import InputError, some
from . import benchmarks
from .folders import (
    has_class_folders,
    has_loose_images,
    image_folders,
    other_folders,
    read_folders,
    unwrapped,
    wrapped_in,
)
from .imageset import ImageSet, Unlabelled
from .lists import names_images, read_list
from .parts import HELD_OUT, TRAIN, UNLABELLED, Part, part_named
from .splits import Split

_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")


@dataclass(frozen=True)
class DataSet:
    layout: str
    images: ImageSet  # all that have labels or, where there are splits, the first training set
    splits: list[Split] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)
    published_as: str | None = None


def find_data_set(folder: Path, for_testing: bool = False) -> DataSet:
    """Of val/ and test/, the latter is held out `for_testing`."""
    if not folder.is_dir():
        raise InputError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}")
    if found := benchmarks.find(folder):
        name, splits = found
        train = splits[0].train
        return DataSet(
            f"the layout of {name}", train, splits, published_as=benchmarks.published_as(train)
        )
    lists = _lists_in(folder)
    if data := _from_parts(folder, lists, HELD_OUT[::-1] if for_testing else HELD_OUT):
        return data
    if len(lists) == 1 and not has_class_folders(folder):
        return DataSet(f"the list {lists[0].name}", read_part(lists[0]))
    if inner := wrapped_in(folder):
        data = find_data_set(inner, for_testing)
        layout = f"{inner.name}/, which holds {data.layout}"
        return replace(data, layout=layout, left_out=[*other_folders(folder), *data.left_out])
    return DataSet("class folders", read_part(folder), left_out=other_folders(folder))


def training_part_beside(path: Path, root: Path | None) -> ImageSet | None:
    """The training set of the data set that a held-out folder or list belongs to, if any."""
    place = _held_out_part_at(path.resolve())
    if place is None:
        return None
    part = _parts([place])[place]
    siblings = _lists_beside(place.parent) if place.is_file() else _named_folders(place.parent)
    for train, other in _parts(siblings).items():
        if other.role == TRAIN and other.goes_with(part):
            with suppress(InputError):  # the held-out part can be read without it
                return read_part(train, root=root)
    return None


def _held_out_part_at(path: Path) -> Path | None:
    """The path itself or a wrapper around it, as in seg_test/seg_test and val/images."""
    wrappers = [] if path.is_file() else path.parents[:2]
    for place, part in _parts([*reversed(wrappers), path]).items():
        if part.role in HELD_OUT and (place == path or unwrapped(place) == unwrapped(path)):
            return place
    return None


def _named_folders(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if part_named(path.name) and path.is_dir()]


def _lists_beside(folder: Path) -> list[Path]:
    texts = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in _LIST_SUFFIXES)
    return [path for path in texts if path.name[0] != "." and path.is_file() and names_images(path)]


def _lists_in(folder: Path) -> list[Path]:
    """Those in the folder or, failing that, those in a folder of their own."""
    if found := _lists_beside(folder):
        return found
    return [
        path
        for place in other_folders(folder)
        for path in _lists_beside(place)
        if part_named(path.stem)
    ]


def _parts(paths: Sequence[Path]) -> dict[Path, Part]:
    named = {path: part_named(path.stem if path.is_file() else path.name) for path in paths}
    return {path: part for path, part in named.items() if part}


def read_part(path: Path, known: Sequence[str] = (), root: Path | None = None) -> ImageSet:
    if path.is_dir():
        return benchmarks.under_index_above(read_folders(path, known))
    return read_list(path, root).named_by_folders()


def _training_part(parts: dict[Path, Part]) -> Path | None:
    """Alone, a name such as train_station is a class. Beside test_station it is not."""
    others = [part for part in parts.values() if part.role != TRAIN]
    trains = {path: part for path, part in parts.items() if part.role == TRAIN}
    plain = [path for path, part in trains.items() if not part.subject]
    found = plain or [path for path, part in trains.items() if any(map(part.goes_with, others))]
    exact = [path for path in found if path.stem.lower() in ("train", "training")]
    if len(found := exact or found) > 1:
        raise InputError(
            f"any of {some(found)} could be the training set. Move all but one of them away"
        )
    return found[0] if found else None


def _held_out_parts(parts: dict[Path, Part], train: Part, order: Sequence[str]) -> list[Path]:
    def rank(path: Path) -> tuple[bool, int, int]:
        part = parts[path]
        return part.subject != train.subject, order.index(part.role), len(path.name)

    fitting = [path for path, part in parts.items() if part.role in order and part.goes_with(train)]
    return sorted(fitting, key=rank)


def _from_parts(folder: Path, every_list: list[Path], order: Sequence[str]) -> DataSet | None:
    """A data set whose folders or lists are named after their roles."""
    present = image_folders(folder)
    folders, lists = _parts(present), _parts(every_list)
    train_folder, train_list = _training_part(folders), _training_part(lists)
    is_labelled = train_folder is not None and has_class_folders(train_folder)
    choices = [(train_folder, folders)] if train_folder and is_labelled else []
    choices += [(train_list, lists)] if train_list else []
    # One side may be folders and the other a list, as where only val/ is flat.
    choices += [(train, folders | lists) for train, _ in choices]
    read = cache(read_part)
    for train, parts in choices:
        for held_out in _held_out_parts(parts, parts[train], order):
            if test := _read_held_out(held_out, parts[held_out], read(train)):
                return _with_split(train, held_out, Split(read(train), test), present)
    if train_folder and _is_training_set(train_folder, present, folders):
        if is_labelled:
            unused = [path for path in present if path != train_folder]
            layout = f"class folders in {_shown(train_folder)}"
            return DataSet(layout, read(train_folder), left_out=unused)
        if not train_list and len(every_list) != 1:
            raise Unlabelled(
                f"{train_folder} has no class folders, and there is no list of its images beside "
                "it. Put each image in a folder named after its class, or add a train.txt"
            )
        train_list = train_list or every_list[0]
    elif has_class_folders(folder):
        return None
    return DataSet(f"the list {train_list.name}", read(train_list)) if train_list else None


def _read_held_out(path: Path, part: Part, train: ImageSet) -> ImageSet | None:
    """None if it has no labels, or is a test set that files all its images under a placeholder."""
    try:
        images = read_part(path, train.classes or ())
    except Unlabelled:
        return None
    if part.role.startswith("test") and len(set(images.labels.tolist())) == 1 < len(images):
        name = images.classes[images.labels[0]] if images.classes else "0"
        if name.isdecimal() or name not in (train.classes or ()):
            return None
    return images.numbered_as(train)


def _with_split(train: Path, held_out: Path, split: Split, present: list[Path]) -> DataSet:
    unused = [path for path in present if path not in (train, held_out)]
    return DataSet(
        f"{_shown(train)} beside {_shown(held_out)}",
        split.train,
        [split],
        left_out=unused if train.is_dir() and held_out.is_dir() else [],
        published_as=benchmarks.published_as(split.train),
    )


def _shown(path: Path) -> str:
    return f"{path.name}/" if path.is_dir() else path.name


def _is_training_set(train: Path, present: Sequence[Path], parts: dict[Path, Part]) -> bool:
    """Whether a folder with no labelled partner is a training set, or the class 'train'."""
    partners = [
        path for path, part in parts.items() if part.role != TRAIN and part.goes_with(parts[train])
    ]
    strangers = [path for path in present if path != train and path not in partners]
    is_surely_split = any(
        parts[path].subject == parts[train].subject or parts[path].role == UNLABELLED
        for path in partners
    )
    if is_surely_split or not (partners or strangers):
        return True
    inside = unwrapped(train)
    if has_loose_images(inside):
        return False
    neighbours = [*partners, *strangers]
    # Many class folders beside a stray folder of photographs leave no doubt.
    are_unlabelled = not any(map(has_class_folders, neighbours))
    if are_unlabelled and len(image_folders(inside)) > 2 * len(neighbours):
        return True
    raise InputError(
        f"{train} could be a training set, or one class beside "
        f"{some([path.name for path in neighbours])}. Give that folder itself, name the held-out "
        "one val, or rename it if it is a class"
    )
