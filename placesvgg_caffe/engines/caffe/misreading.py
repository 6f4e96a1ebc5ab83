"""Files that we read but that real Caffe would abort on, or read as something else."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from ...data.fed_net import FedNet
from ...data.feed import Feed
from ...data.imageset import ImageSet
from ...data.run_inputs import RunInputs
from ...formats import wire
from ...formats.leveldb import is_leveldb
from ...net.shapes import show
from ...runtime.errors import InputError

_LEADING_INTEGER = re.compile(r"\s*[-+]?[0-9]+")


def misread_by_caffe(net: FedNet, base: Path) -> Iterator[str]:
    for layer, feed in net.feeds:
        problems = [_mean_problem(feed, base), feed.backend_problem()]
        if isinstance(feed.source, ImageSet):
            problems.append(_list_problem(feed.source, base, layer.settings.root_folder))
        yield from (f"{net.graph.origin}: layer {layer.name}: {p}" for p in problems if p)
    for layer, table in net.tables:
        # Caffe splits the list at every space, and looks for each name in its working directory.
        names = os.fsdecode(table.source.origin.read_bytes()).split()
        if [base / name for name in names] != table.source.files:
            yield (
                f"{net.graph.origin}: layer {layer.name}: Caffe would not find the files in "
                f"{table.source.origin}. It needs paths from {base.absolute()}, without spaces"
            )


def opened_twice(run: RunInputs) -> Iterator[str]:
    sources = [feed.source.origin for net in (run.train, *run.tests) for _, feed in net.feeds]
    counts = Counter(source.resolve() for source in sources if is_leveldb(source))
    for source in (source for source, count in counts.items() if count > 1):
        yield f"Caffe locks a LevelDB, so only one layer can read {source}. Give the others a copy"


def _mean_problem(feed: Feed, base: Path) -> str | None:
    name = feed.spec.transform_param.mean_file
    if not name:
        return None
    height, width, channels = feed.image_shape
    needed = (1, channels, height, width)
    try:
        with wire.reading(base / name, "mean") as reader:
            if reader.blob(reader.whole).shape == needed:
                return None
    except InputError:
        pass
    return (
        f"Caffe aborts on the mean_file {name}: it reads only a .binaryproto of {show(needed)}. "
        "Use the mean.binaryproto that 'pack' writes, or mean_value"
    )


def _list_problem(images: ImageSet, base: Path, root_folder: str) -> str | None:
    """Caffe splits each line at its last space, and takes the digits that the rest starts with."""
    lines = os.fsdecode(images.origin.read_bytes()).removesuffix("\n").split("\n")
    meant = zip(images.paths(), images.labels.tolist())
    for number, (line, entry) in enumerate(zip_longest(lines, meant, fillvalue=""), 1):
        name, space, rest = line.rpartition(" ")
        digits = _LEADING_INTEGER.match(rest)
        file, label = root_folder + (name if space else line), int(digits[0]) if digits else 0
        path = os.path.normpath(os.path.join(base, file))
        if not entry or label != entry[1] or not _same_file(path, entry[0]):
            return (
                f"Caffe would read line {number} of {images.origin} as the file {file!r} with the "
                f"label {label}. It needs only lines of 'path label', with one space, a plain "
                "whole number and no header, and a root_folder that ends in a slash"
            )
    return None


def _same_file(first: str, second: str) -> bool:
    return first == second or (os.path.exists(first) and os.path.samefile(first, second))
