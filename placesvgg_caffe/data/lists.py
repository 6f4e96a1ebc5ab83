"""List files: one image per line, with a label or filed under its class's folder."""

import re
from functools import cache
from pathlib import Path

import numpy as np

from ..runtime.errors import InputError
from ..runtime.files import MIB, read_text
from .classes import class_name
from .images import EXTENSIONS
from .imageset import ImageSet, by_class_name

SIZE_LIMIT = 2048 * MIB
_LINE_LIMIT = 8192
_LABEL_LIMIT = 2**24  # Caffe carries labels as float32

_PADDING = " \t\r,;\u00a0\u202f\u200b\ufeff"
_ENTRY = re.compile(r"(.*[^\s,;])[\s,;]+([^\s,;]+)")
_FILE_NAME = re.compile(r"\.[A-Za-z]\w{1,3}\b|[\s,;]\"?-?\d+\"?$")
_NUMBER = re.compile(r'"?\+?([0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)"?')


def read_list(path: Path, root: Path | None = None) -> ImageSet:
    """Parse a list. Without `root`, images are looked for beside it and in the working folder."""
    text = read_text(path, "list", SIZE_LIMIT).replace("\\", "/")
    lines = [line.strip(_PADDING) for line in text.split("\n")]
    # Whatever comes before the first file name is a header.
    start = next((i for i, line in enumerate(lines) if _is_entry(line)), None)
    if start is None:
        raise InputError(f"list {path} names no images. Each line must be 'path label'")
    if max(map(len, lines)) > _LINE_LIMIT:
        raise InputError(f"list {path} has a line of over {_LINE_LIMIT:,} characters")
    entries = (line for line in lines[start:] if line and not line.startswith("# "))
    if all(line.rstrip('"').lower().endswith(EXTENSIONS) for line in entries):
        return _by_folder(path, root, lines, start)
    names, labels = [], []
    label_of = cache(_label)
    for number, line in enumerate(lines[start:], start + 1):
        if not line or line.startswith("# "):
            continue
        entry = _ENTRY.fullmatch(line)
        label = label_of(entry[2]) if entry else None
        if entry is None or label is None:
            unlabelled = entry is None or line.lower().endswith(EXTENSIONS)
            cause = (
                f"the label '{entry[2][:40]}' is not a whole number from 0 to {_LABEL_LIMIT:,}"
                if entry and not unlabelled
                else f"'{line[:120]}' does not end in a label. Each line must be 'path label'"
            )
            raise InputError(f"{path}, line {number}: {cause}")
        names.append(_clean(entry[1]))
        labels.append(label)
    return ImageSet(path, root or _find_root(path, names), names, np.array(labels, np.int64))


def _is_entry(line: str) -> bool:
    return not line.startswith("# ") and bool(_FILE_NAME.search(line))


def _label(text: str) -> int | None:
    found = _NUMBER.fullmatch(text)  # spreadsheets and NumPy write 3 as 3.0 or 3.00e+00
    value = float(found[1]) if found else -1.0
    return int(value) if 0 <= value <= _LABEL_LIMIT and value.is_integer() else None


def _clean(name: str) -> str:
    if name[0] == '"' == name[-1]:
        name = name[1:-1].replace('""', '"').strip()
    return name.removeprefix("./").lstrip("/")


def _by_folder(path: Path, root: Path | None, lines: list[str], start: int) -> ImageSet:
    names = []
    for number, line in enumerate(lines[start:], start + 1):
        if line and not line.startswith("# "):
            names.append(_clean(line))
            if "/" not in names[-1]:
                raise InputError(f"{path}, line {number}: '{line}' has no label or class folder")
    owners = [class_name(name.rpartition("/")[0]) for name in names]
    root = root or _find_root(path, names)
    if re.match(r'"?[0-9]+"?[\s,;]', names[0]) and not _is_file(root / names[0]):
        raise InputError(f"{path}, line {start + 1}: the label comes first; write 'path label'")
    return by_class_name(path, root, names, owners)


def _find_root(path: Path, names: list[str]) -> Path:
    folders = (path.parent, path.parent / "Images", Path())
    found = (f for name in names[:20] for f in folders if _is_file(f / name))
    return next(found, path.parent)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name too long for the file system is reported later, as missing
        return False
