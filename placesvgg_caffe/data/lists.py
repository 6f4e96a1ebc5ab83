"""List files: one image per line, with its class's number or name, or in its class's folder."""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..runtime.errors import InputError
from ..runtime.files import MIB, read_text
from .classes import class_name, classes_of_folders, folder_of, unquoted
from .images import EXTENSIONS
from .imageset import ImageSet, Unlabelled, by_class_name
from .parts import names_no_class
from .roots import find_root, holds

SIZE_LIMIT = 2048 * MIB
_LINE_LIMIT = 8192
_LABEL_LIMIT = 2**24  # Caffe carries labels as float32
_SAMPLE = 20  # lines that decide a list's form

_PADDING = " \t\r,;\u00a0\u202f\u200b\ufeff"
_EXTENSION = "|".join(map(re.escape, EXTENSIONS))
_NUMBERED = re.compile(r"(.*[^\s,;])[\s,;]+([^\s,;]+)")
_NAMED = re.compile(rf'(.*(?:{_EXTENSION})"?)[\s,;]+(.+)', re.I)
_INDEX = re.compile(r'"?([0-9]+)"?[\s,;]+')
_PLACEHOLDER = re.compile(r"[\s,;]-1$")
_FILE_NAME = re.compile(r"\.[A-Za-z]\w{1,3}\b|[\s,;]\"?-?\d+\"?$")
_NUMBER = re.compile(r'"?\+?([0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)"?')
_ANY_NUMBER = re.compile(r'"?[-+]?(?:[0-9.,]+(?:e[-+]?[0-9]+)?|nan|inf)"?', re.I)


def names_images(path: Path) -> bool:
    """Whether a file starts as a list does."""
    with path.open("rb") as file:
        start = file.read(1 << 14).decode("utf-8", "replace")
    return bool(re.search(rf"(?:{_EXTENSION})\b", start, re.I))


def read_list(path: Path, root: Path | None = None) -> ImageSet:
    """Parse a list. Without `root`, images are looked for around it and in the working folder."""
    lines = _without_index(path, root, _entries(path))
    entries = [line for line in lines if line]
    if not entries:
        raise InputError(f"list {path} names no images. Each line must be 'path label'")
    if all(map(_ends_in_image, entries)):
        return _by_folder(path, root, lines)
    if all(_PLACEHOLDER.search(line) for line in entries) and len(entries) > 1:
        raise Unlabelled(f"{path} gives every image the label -1")
    sample = entries[:: len(entries) // _SAMPLE + 1]
    if 2 * sum(map(_has_class_name, sample)) > len(sample):
        return _by_name(path, root, lines)
    return _by_number(path, root, lines)


def read_paths(path: Path) -> list[Path]:
    """The images of a list, with or without labels. Those that are missing keep their place."""
    names = [_path_in(line) for line in _without_index(path, None, _entries(path)) if line]
    if not names:
        raise InputError(f"list {path} names no images")
    listed = ImageSet(path, find_root(path, names[:_SAMPLE]), names, np.zeros(len(names), int))
    located, _ = listed.locate()
    return [located.path(index) for index in range(len(located))]


def _entries(path: Path) -> list[str]:
    """A list's lines, with the header and the comments made empty so that the rest keep count."""
    text = read_text(path, "list", SIZE_LIMIT).replace("\\", "/")
    lines = [line.strip(_PADDING) for line in text.split("\n")]
    if max(map(len, lines)) > _LINE_LIMIT:
        raise InputError(f"list {path} has a line of over {_LINE_LIMIT:,} characters")
    lines = ["" if line.startswith("# ") else line for line in lines]
    for index, line in enumerate(lines):
        # pandas calls unnamed columns 0 and 1.
        if _FILE_NAME.search(line) and not re.fullmatch(r"0[,;\t]1", line):
            break
        lines[index] = ""
    return lines


def _without_index(path: Path, root: Path | None, lines: list[str]) -> list[str]:
    """Drop a first column that counts the rows. Only the disk tells it from a name's beginning."""
    numbers, rests = [], []
    for line in filter(None, lines):
        if not (found := _INDEX.match(line)):
            return lines
        numbers.append(int(found[1]))
        rests.append(line[found.end() :])
    # Shuffled tables keep an index unique, and joined ones start it again.
    steps = sum(after == before + 1 for before, after in pairwise(numbers))
    if not numbers or (len(set(numbers)) < len(numbers) and 2 * steps < len(numbers)):
        return lines
    # With nothing after the path, the numbers are labels unless they plainly count.
    counts = len(numbers) > 1 and numbers == [*range(numbers[0], numbers[0] + len(numbers))]
    if _ends_in_image(rests[0]) and not (counts and "/" in rests[0]):
        return lines

    def are_found(entries: list[str]) -> bool:
        names = [_path_in(entry) for entry in entries[:_SAMPLE]]
        return holds(root or find_root(path, names), names)

    if are_found(list(filter(None, lines))) or not are_found(rests):
        return lines
    return [_INDEX.sub("", line, count=1) for line in lines]


def _ends_in_image(line: str) -> bool:
    return line.rstrip('"').lower().endswith(EXTENSIONS)


def _has_class_name(line: str) -> bool:
    entry = _NAMED.fullmatch(line)
    return entry is not None and not _ANY_NUMBER.fullmatch(entry[2])


def _path_in(line: str) -> str:
    entry = None if _ends_in_image(line) else _NAMED.fullmatch(line) or _NUMBERED.fullmatch(line)
    return _clean(entry[1] if entry else line)


def _clean(name: str) -> str:
    return unquoted(name).removeprefix("./").lstrip("/")


def _label(text: str) -> int | None:
    found = _NUMBER.fullmatch(text)  # spreadsheets and NumPy write 3 as 3.0 or 3.00e+00
    value = float(found[1]) if found else -1.0
    return int(value) if 0 <= value <= _LABEL_LIMIT and value.is_integer() else None


def _no_label(path: Path, number: int, line: str) -> InputError:
    return InputError(
        f"{path}, line {number}: '{line[:120]}' does not end in a label. "
        "Each line must be 'path label'"
    )


def _by_number(path: Path, root: Path | None, lines: list[str]) -> ImageSet:
    names, labels = [], []
    label_of = cache(_label)
    for number, line in enumerate(lines, 1):
        if not line:
            continue
        entry = _NUMBERED.fullmatch(line)
        label = label_of(entry[2]) if entry else None
        if entry is None or (label is None and _ends_in_image(line)):
            raise _no_label(path, number, line)
        if label is None:
            raise InputError(
                f"{path}, line {number}: the label '{entry[2][:40]}' is not a whole number from 0 "
                f"to {_LABEL_LIMIT:,}"
            )
        names.append(_clean(entry[1]))
        labels.append(label)
    root = root or find_root(path, names[:_SAMPLE])
    return ImageSet(path, root, names, np.array(labels, np.int64))


def _by_name(path: Path, root: Path | None, lines: list[str]) -> ImageSet:
    names, owners = [], []
    for number, line in enumerate(lines, 1):
        if not line:
            continue
        if not (entry := _NAMED.fullmatch(line)):
            raise _no_label(path, number, line)
        separator = line[entry.end(1) : entry.start(2)]
        if _has_columns(entry[2], separator):
            raise InputError(
                f"{path}, line {number}: '{entry[2][:60]}' is more than one column. "
                "Each line must be 'path label'; put a name with spaces or commas in quotes"
            )
        names.append(_clean(entry[1]))
        owners.append(class_name(unquoted(entry[2])))
    if all(map(names_no_class, set(owners))):
        raise Unlabelled(f"{path} gives each image a split, such as '{owners[0]}', but no class")
    spellings: dict[str, str] = {}
    for owner in sorted(set(owners)):
        if spellings.setdefault(owner.casefold(), owner) != owner and len(owner) > 1:
            raise InputError(
                f"{path} has both '{spellings[owner.casefold()]}' and '{owner}'. Spell them alike, "
                "or tell them apart by more than their capitals"
            )
    return by_class_name(path, root or find_root(path, names[:_SAMPLE]), names, owners)


def _has_columns(rest: str, separator: str) -> bool:
    if re.fullmatch(r'"(?:[^"]|"")*"', rest):
        return False
    if marks := set(separator) & set(",;\t"):
        return bool(marks & set(rest))
    # Between spaces, 'living room' is one name, but 'kitchen 3' and '3 0.5' are two columns.
    words = rest.split()
    return len(words) > 1 and any(map(_ANY_NUMBER.fullmatch, words))


def _by_folder(path: Path, root: Path | None, lines: list[str]) -> ImageSet:
    names = [_clean(line) for line in lines if line]
    root = root or find_root(path, names[:_SAMPLE])
    first = next(number for number, line in enumerate(lines, 1) if line)
    if (_INDEX.match(names[0]) or re.search(r"[,;\t]", names[0])) and not holds(root, names[:1]):
        raise InputError(f"{path}, line {first}: the label comes first; write 'path label'")
    classes = classes_of_folders(set(map(folder_of, names)))
    if all(not name or names_no_class(name) for name in classes.values()):
        raise Unlabelled(f"{path}, line {first}: '{names[0]}' has no label or class folder")
    for number, line in enumerate(lines, 1) if "" in classes else ():
        if line and "/" not in _clean(line):
            raise InputError(f"{path}, line {number}: '{line}' has no label or class folder")
    return by_class_name(path, root, names, [classes[folder_of(name)] for name in names])
