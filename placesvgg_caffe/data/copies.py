"""Finding the images that are copies of each other, byte for byte."""

import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ..runtime import progress
from .imageset import ImageSet
from .records import Records

Group = list[int]

_SAMPLE = 100
_READ_AT_ONCE = 32  # records


def _size(path: str) -> int:
    """0 for anything but a file. It is asked of every image, so it looks only once."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _ending(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 48))
        return file.read()


def _content(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()[:12]


def mark_of(path: str) -> str:
    """What a photograph is known by, whatever it is called. The size saves reading most files."""
    return f"{_size(path)}:{_content(path)}"


def marks_of(images: ImageSet) -> list[str]:
    paths = (path for path in images.paths() if os.access(path, os.R_OK) and os.path.isfile(path))
    return sorted(map(mark_of, paths))


def sample_marks(images: ImageSet) -> list[str]:
    """Of enough images for weights to tell that they were trained on a folder."""
    return marks_of(images.take(range(0, len(images), len(images) // _SAMPLE + 1)))


def marked(images: ImageSet, marks: Sequence[str]) -> list[int]:
    """The positions of the images that have one of these marks."""
    wanted = set(marks)
    sizes = {mark.partition(":")[0] for mark in marks}
    paths = enumerate(images.paths())
    return [index for index, path in paths if str(_size(path)) in sizes and mark_of(path) in wanted]


def equal_files(paths: Sequence[str], matters: Callable[[Group], bool] = bool) -> list[Group]:
    """The positions of each set of equal files. Only files that agree so far are read further."""
    groups = [list(range(len(paths)))]
    for sign in (_size, _ending, _content):
        narrowed: dict[tuple[int, object], Group] = defaultdict(list)
        with progress.track("Looking for copies", sum(map(len, groups))) as advance:
            for number, group in enumerate(groups):
                for index in group:
                    if found := sign(paths[index]):  # missing and empty files are reported later
                        narrowed[number, found].append(index)
                    advance(1)
        groups = [group for group in narrowed.values() if len(group) > 1 and matters(group)]
    return groups


def copied_files(train: ImageSet, test: ImageSet) -> list[int]:
    """The positions in `test` of images that `train` has too."""
    groups = equal_files(
        [*train.paths(), *test.paths()], lambda group: group[0] < len(train) <= group[-1]
    )
    return sorted(index - len(train) for group in groups for index in group if index >= len(train))


def copied_records(train: Records, test: Records) -> list[int]:
    """The same for databases, which have to be read whole."""
    held_out: dict[int, Group] = defaultdict(list)
    for index, pixels in enumerate(_pixels(test)):
        held_out[pixels].append(index)
    copies = []
    with progress.track("Looking for copies", len(train)) as advance:
        for pixels in _pixels(train):
            copies += held_out.pop(pixels, [])
            advance(1)
    return sorted(copies)


def _pixels(records: Records) -> Iterator[int]:
    """A hash of each record's."""
    positions = range(len(records))
    for start in positions[::_READ_AT_ONCE]:
        for _, datum in records.database.read_many(positions[start : start + _READ_AT_ONCE]):
            yield hash(datum.data or tuple(datum.float_data))
