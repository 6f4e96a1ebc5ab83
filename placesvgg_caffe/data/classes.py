"""Class names, and keeping a class's number the same in every step."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from ..runtime.errors import InputError, some
from . import imagenet
from .parts import part_named

# Places and SUN file classes under their first letter, as in a/abbey and b/bakery/shop.
_LETTER = re.compile(r"^/?[a-z]/")
_UNDER_LETTER = re.compile(r"(?:^|/)([a-z])/(\1.*)")
_SYNSET = re.compile(r"n[0-9]{8}\b")  # ImageNet's folders, which its lists follow with words
_COUNTER = re.compile(r"^[0-9]+[\s,;:]+|[\s,;]+[0-9]+$")


def class_name(text: str) -> str:
    return unicodedata.normalize("NFC", _LETTER.sub("", text.strip()))


def unquoted(field: str) -> str:
    """A field as a spreadsheet meant it."""
    return field[1:-1].replace('""', '"').strip() if field[0] == '"' == field[-1] else field


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted as text, unless every name is a number."""
    unique = sorted(set(names))
    return sorted(unique, key=int) if all(name.isdecimal() for name in unique) else unique


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def classes_of_folders(folders: Iterable[str]) -> dict[str, str]:
    """The class that each folder stands for: its path, without what leads to all of them."""
    steps = {folder: folder.split("/") for folder in folders}
    lettered = {folder: found[2] for folder in steps if (found := _UNDER_LETTER.search(folder))}
    if len(lettered) == len(steps):
        return {folder: class_name(name) for folder, name in lettered.items()}
    while all(len(path) > 1 for path in steps.values()):
        firsts = {path[0] for path in steps.values()}
        if len(firsts) > 1 and not all(map(_is_split_name, firsts)):
            break
        steps = {folder: path[1:] for folder, path in steps.items()}
    return {folder: class_name("/".join(path)) for folder, path in steps.items()}


def _is_split_name(name: str) -> bool:
    part = part_named(name)
    return part is not None and not part.subject


def shown_by_paths(
    paths: Iterable[str], labels: Iterable[int], name_of: Callable[[str], str | None]
) -> dict[int, str | None]:
    """For each label, the class of the folders that hold most of its images. The result is empty
    where two labels share a class, because the folders then stand for something else."""
    votes: dict[int, Counter[str | None]] = defaultdict(Counter)
    for (folder, label), count in Counter(zip(map(folder_of, paths), labels)).items():
        votes[label][name_of(folder)] += count
    shown = {}
    for label, names in votes.items():
        name, count = names.most_common(1)[0]
        shown[label] = name if 2 * count > names.total() else None
    named = [name for name in shown.values() if name]
    return shown if len(set(named)) == len(named) else {}


def _loosely(name: str) -> str:
    """Places365's folders are also distributed with 'bakery/shop' spelled 'bakery-shop'."""
    return re.sub(r"[\s_/-]+", " ", name.casefold())


class _Numbering:
    """Each class's number, under its name and under the other spellings that mean only it."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._exact = {name: number for number, name in enumerate(classes)}
        self._loose: dict[str, set[int]] = defaultdict(set)
        for number, name in enumerate(classes):
            synset = _SYNSET.match(name)
            for spelling in (name, _COUNTER.sub("", name), synset[0] if synset else name):
                self._loose[_loosely(spelling)].add(number)
        # ImageNet's folders go by synset or by number.
        if len(classes) == imagenet.COUNT and list(classes) == list(imagenet.synsets()):
            for number, synset_id in enumerate(imagenet.synsets().values()):
                self._exact |= {synset_id: number, str(number): number}

    def get(self, name: str) -> int | None:
        meant = self._loose.get(_loosely(name), ())
        return self._exact.get(name, min(meant) if len(meant) == 1 else None)


def number_finder(classes: Sequence[str]) -> Callable[[str], int | None]:
    """A function that gives the number of a class's name in any spelling, if it is one."""
    return _Numbering(classes).get


def numbers_of(names: Sequence[str], classes: Sequence[str], owner: object) -> list[int]:
    """The number that each name has in `classes`."""
    known = _Numbering(classes)
    numbers = [known.get(name) for name in names]
    # A labels file reads the line '0 forest' as 'forest', but a folder keeps its whole name.
    plain = [_COUNTER.sub("", name) for name in names]
    if set(numbers) == {None} and set(plain) <= set(classes) and len(set(plain)) == len(plain):
        numbers = [known.get(name) for name in plain]
    if unknown := [name for name, number in zip(names, numbers) if number is None]:
        raise InputError(
            f"{owner} has classes that are not among the {len(classes)} known ones: "
            f"{some(unknown)}. The known ones are {some(classes, 5)}"
        )
    return [number for number in numbers if number is not None]


def same_classes(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether both give every number the same class, in whatever spelling."""
    try:
        return list(first) == list(second) or numbers_of(first, second, "") == [*range(len(second))]
    except InputError:
        return False


def class_finder(classes: Sequence[str]) -> Callable[[str], str | None]:
    """A function that finds which of `classes` a folder's path names, if any."""
    known = _Numbering(classes)

    def find(folder: str) -> str | None:
        steps = unicodedata.normalize("NFC", folder).split("/")
        for stop in range(len(steps), 0, -1):
            for start in range(stop):
                if (number := known.get("/".join(steps[start:stop]))) is not None:
                    return classes[number]
        return None

    return find
