"""Class names, and keeping a class's number the same in every step."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..runtime.errors import InputError, some
from ..runtime.files import MIB, read_text, write_text

_LETTER = re.compile(r"^/?[a-z]/")  # Places and SUN file classes under their first letter
_NUMBERED = re.compile(r'"?(?P<name>.*?[^\s,;"])"?[\s,;]+"?(?P<number>[0-9]{1,9})"?[\s,;]*')
_NUMBER_FIRST = re.compile(r'"?(?P<number>[0-9]{1,9})"?[\s,;:]+"?(?P<name>.*?[^\s,;"])[\s,;"]*')


def class_name(text: str) -> str:
    return unicodedata.normalize("NFC", _LETTER.sub("", text.strip()))


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted as text, unless every name is a number."""
    unique = sorted(set(names))
    return sorted(unique, key=int) if all(name.isdecimal() for name in unique) else unique


def read_classes(path: Path) -> list[str]:
    """Names by class number, from lines that hold a name alone or a name and its number."""
    text = read_text(path, "labels file", 16 * MIB)
    lines = [line.strip() for line in text.split("\n") if re.search(r"[^\s,;]", line)]
    if not lines or max(map(len, lines)) > 1000:
        raise InputError(f"labels file {path} must hold one class name per line")
    for pattern in (_NUMBERED, _NUMBER_FIRST):
        rows = [pattern.fullmatch(line) for line in lines]
        rows = rows[rows[0] is None :]  # a header
        named = {int(row["number"]): class_name(row["name"]) for row in rows if row}
        # Names such as 'zone 0' and 'zone 1' only look numbered.
        if len(set(named.values())) == len(rows) > 1 and max(named) == len(rows) - 1:
            return [named[number] for number in range(len(rows))]
    return [class_name(line) for line in lines]


def write_classes(path: Path, names: Sequence[str]) -> None:
    write_text(path, "".join(f"{name}\n" for name in names))


def numbers_of(names: Sequence[str], classes: Sequence[str], owner: object) -> list[int]:
    """The number that each name has in `classes`."""
    # Places365's folders are also distributed with 'bakery/shop' spelled 'bakery-shop'.
    known = {name.replace("/", "-"): number for number, name in enumerate(classes)}
    known |= {name: number for number, name in enumerate(classes)}
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"{owner} has classes that are not among the {len(classes)} known ones: "
            f"{some(unknown)}. The known ones are {some(classes, 5)}"
        )
    return [known[name] for name in names]
