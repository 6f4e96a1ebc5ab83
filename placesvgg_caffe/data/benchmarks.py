"""The published data sets, with the lists and the class numbering that come with each."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .folders import subfolders
from .imageset import ImageSet
from .label_files import read_classes
from .lists import read_list
from .splits import Split

_PLACES205_IMAGES = "data/vision/torralba/deeplearning/images256"
# The classes and held-out images of Places205, Places365, MIT67, SUN397 and MiniPlaces.
_SIZES = ((205, 20_500), (365, 36_500), (67, 1_340), (397, 19_850), (100, 10_000))
_MINIPLACES = re.compile(r"train/a/abbey/\d{8}\.jpg")


@dataclass(frozen=True)
class _Benchmark:
    name: str
    classes: int
    train_list: str  # a regular expression
    test_list: str  # filled in from the match
    train_roots: tuple[str, ...]
    test_roots: tuple[str, ...]
    index: str | None = None

    def trains_on(self, name: str) -> re.Match[str] | None:
        return re.fullmatch(self.train_list, name, re.I)

    def tests_on(self, name: str) -> bool:
        return bool(re.fullmatch(self.test_list.replace(r"\1", r"\d+"), name, re.I))


_BENCHMARKS = (
    _Benchmark(
        "Places205",
        205,
        r"train_places205\.csv",
        "val_places205.csv",
        (_PLACES205_IMAGES, "images256"),
        (_PLACES205_IMAGES, "images256"),
        "categoryIndex_places205.csv",
    ),
    _Benchmark(
        "Places365",
        365,
        r"places365_train_standard\.txt",
        "places365_val.txt",
        ("data_256", "data_256_standard", "data_large", "data_large_standard"),
        ("val_256", "val_large"),
        "categories_places365.txt",
    ),
    _Benchmark("MIT67", 67, r"TrainImages\.txt", "TestImages.txt", ("Images",), ("Images",)),
    _Benchmark(
        "SUN397",
        397,
        r"Training_(\d+)\.txt",
        r"Testing_\1.txt",
        ("SUN397",),
        ("SUN397",),
        "ClassName.txt",
    ),
)


def published_as(train: ImageSet) -> str | None:
    """The benchmark whose training list this is. Other data in the same layout is none."""
    classes = int(train.labels.max()) + 1
    for benchmark in _BENCHMARKS:
        if benchmark.trains_on(train.origin.name) and classes == benchmark.classes:
            return benchmark.name
    return "MiniPlaces" if classes == 100 and _MINIPLACES.fullmatch(train.names[0]) else None


def has_size_of_one(classes: int, held_out: int) -> bool:
    """For databases, which no longer say what they were packed from."""
    return (classes, held_out) in _SIZES


def _near(folder: Path) -> list[Path]:
    """Archives unpack into a folder of their own, so lists may be one level down."""
    return [folder, *(path for path in subfolders(folder) if os.access(path, os.R_OK))]


def _in_any_case(folder: Path, name: str) -> Path:
    if (folder / name).exists() or not os.access(folder, os.R_OK):
        return folder / name
    spellings = (other for other in os.listdir(folder) if other.lower() == name.lower())
    return folder / next(spellings, name)


def _first(folders: Iterable[Path], names: Iterable[str]) -> Path | None:
    names = list(names)
    paths = (_in_any_case(folder, name) for folder in folders for name in names)
    return next((path for path in paths if path.exists()), None)


def _read(path: Path, root: Path | None, index: Path | None) -> ImageSet:
    """Without an index, Places205's paths still name its classes."""
    images = read_list(path, root)
    return images.under(read_classes(index)) if index else images.named_by_folders()


def _innermost(root: Path | None) -> Path | None:
    """Archives often double their folder, as in val_256/val_256."""
    return _innermost(root / root.name) if root and (root / root.name).is_dir() else root


def find(folder: Path) -> tuple[str, list[Split]] | None:
    """The name and the partitions of the first layout whose lists are in `folder`."""
    near = _near(folder)
    for place in near:
        names = sorted(
            name for name in os.listdir(place) if name.lower().endswith((".txt", ".csv"))
        )
        for benchmark in _BENCHMARKS:
            if matches := list(filter(None, map(benchmark.trains_on, names))):
                return benchmark.name, [_split(benchmark, near, place, match) for match in matches]
    return None


def _split(benchmark: _Benchmark, near: list[Path], place: Path, match: re.Match[str]) -> Split:
    index = _first(near, [benchmark.index]) if benchmark.index else None
    train = _read(place / match[0], _innermost(_first(near, benchmark.train_roots)), index)
    test_list = _in_any_case(place, match.expand(benchmark.test_list))
    test = read_list(test_list, _innermost(_first(near, benchmark.test_roots)))
    return Split(train, test.numbered_as(train))


def read_list_of(path: Path, root: Path | None) -> ImageSet | None:
    """One of a benchmark's own lists, given by itself. Any other file gives None."""
    around = [path.parent, path.absolute().parent.parent]
    for benchmark in _BENCHMARKS:
        is_train = benchmark.trains_on(path.name)
        if not (is_train or benchmark.tests_on(path.name)):
            continue
        roots = benchmark.train_roots if is_train else benchmark.test_roots
        root = root or _innermost(_first(around, roots))
        if benchmark.index:
            return _read(path, root, _first(around, [benchmark.index]))
        images, train_list = read_list(path, root), _first(around[:1], ["TrainImages.txt"])
        return images.numbered_as(read_list(train_list, root)) if train_list else images
    return None


def under_index_above(images: ImageSet) -> ImageSet:
    """A Places or SUN folder takes its numbers from the category index above it."""
    letter, _, rest = images.names[0].partition("/")
    if len(letter) != 1 or "/" not in rest:
        return images
    place = images.root.resolve()
    indices = [benchmark.index for benchmark in _BENCHMARKS if benchmark.index]
    index = _first([place, *place.parents[:5]], indices)
    return images.under(read_classes(index)) if index else images
