"""Files of class names: one name a line, alone or with its number, or JSON."""

import ast
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..runtime.errors import InputError, some
from ..runtime.files import MIB, read_text
from ..runtime.outputs import write_text
from .classes import class_name, unquoted

_NUMBER_LAST = re.compile(r'"?(?P<name>.*?[^\s,;:="])"?[\s,;:=]+"?(?P<number>[0-9]{1,9})"?[\s,;]*')
_NUMBER_FIRST = re.compile(
    r'"?(?P<number>[0-9]{1,9})"?(?:[.)]\s|\s+-\s|[\s,;:=])[\s,;:=]*'
    r'"?(?P<name>.*?[^\s,;"])[\s,;"]*'
)
_NUMBER_COLUMN = re.compile(r"^[0-9]+[,;\t]|[,;\t][0-9.]+$")
_HEADER = re.compile(
    r"(?:(?:class(?:es)?|labels?|categor(?:y|ies)|scenes?)[ _]?(?:names?|labels?)?|names?):?", re.I
)


class _Names(list[str]):
    from_zero = False  # whether the file numbers them from 0, so that none can have shifted


def read_classes(path: Path, outputs: int | None = None) -> list[str]:
    """Names by class number. With `outputs`, they must be those of a net with so many."""
    text = read_text(path, "labels file", 16 * MIB)
    try:
        names = _parse(text)
    except InputError as error:
        raise InputError(f"labels file {path}: {error}") from None
    if outputs is None or len(names) == outputs or (len(names) < outputs and names.from_zero):
        return list(names)
    cause = (
        "A missing line would shift the names after it. If the last outputs are unused, write "
        "each name's number beside it, from 0"
        if len(names) < outputs
        else "Remove any line that is not a class's name"
    )
    raise InputError(f"{path} has {len(names)} names for {outputs} outputs. {cause}")


def classes_text(names: Sequence[str]) -> str:
    """One name a line, unless those lines would be read as something else, as '0 forest' would."""
    text = "".join(f"{name}\n" for name in names)
    try:
        reads_back = _parse(text) == list(names)
    except InputError:
        reads_back = False
    return text if reads_back else json.dumps(names, indent=0, ensure_ascii=False) + "\n"


def write_classes(path: Path, names: Sequence[str]) -> None:
    write_text(path, classes_text(names))


def _parse(text: str) -> _Names:
    if re.fullmatch(r"\s*[\[{]\s*[\"'0-9].*[\]}]\s*", text, re.S):
        return _from_literal(text)
    lines = [line.strip() for line in text.split("\n")]
    lines = [line for line in lines if re.search(r"[^\s,;]", line) and not line.startswith("# ")]
    if not lines or max(map(len, lines)) > 1000:
        raise InputError("it must hold one class name per line")
    matches = [[form.fullmatch(line) for line in lines] for form in (_NUMBER_LAST, _NUMBER_FIRST)]
    numbered = [rows for rows in matches if _look_numbered(rows)]
    if numbered:
        return _from_numbered(lines, max(numbered, key=_likelihood))
    names = [class_name(unquoted(line.rstrip(",; \t"))) for line in lines]
    has_header = len(names) > 1 and _HEADER.fullmatch(names[0])
    return _Names(names[1:] if has_header else names)


def _look_numbered(rows: Sequence[re.Match[str] | None]) -> bool:
    """Names such as 'zone 0' and 'zone 1', or 'route 66' and 'area 51', only end in a number."""
    names = {row["name"] for row in rows if row}
    numbers = {int(row["number"]) for row in rows if row}
    in_range = {number for number in numbers if number <= 2 * len(rows)}
    return 2 * min(len(names), len(in_range)) > max(len(rows), 2)


def _likelihood(rows: Sequence[re.Match[str] | None]) -> tuple[int, bool, bool]:
    """Where both forms fit, as in '0 Class 1', the numbers are those that count the lines."""
    numbers = [int(row["number"]) for row in rows if row]
    return len(numbers), numbers == list(range(len(numbers))), min(numbers) == 0


def _from_numbered(lines: Sequence[str], rows: Sequence[re.Match[str] | None]) -> _Names:
    first = next(index for index, row in enumerate(rows) if row)  # a header comes before it
    if bare := [line for line, row in zip(lines[first:], rows[first:]) if not row]:
        raise InputError(f"most lines have a number, but not: {some(bare, 4)}")
    names = _by_number([(int(row["number"]), class_name(row["name"])) for row in rows if row])
    if all(map(_NUMBER_COLUMN.search, names)):
        raise InputError(f"'{lines[-1]}' has more columns than a name and its number")
    if first and not names.from_zero and not re.search(r"[\s,;]", lines[0]):
        raise InputError(f"'{lines[0]}' could be a header or class 0. Number it or remove it")
    return names


def _by_number(pairs: Sequence[tuple[int, str]]) -> _Names:
    named = dict(pairs)
    if len(named) < len(pairs):
        twice = Counter(number for number, _ in pairs).most_common(1)[0][0]
        raise InputError(f"the number {twice} is given twice")
    start = min(1, *named)  # people also count from 1
    numbers = range(start, start + len(named))
    if gaps := [number for number in numbers if number not in named]:
        raise InputError(f"no name has the number {some(gaps)}")
    names = _Names(named[number] for number in numbers)
    names.from_zero = start == 0
    return names


def _from_literal(text: str) -> _Names:
    """A JSON list or table, or the same as Python prints it."""
    try:
        is_json = text.lstrip("[{ \n\t").startswith('"')
        value = json.loads(text) if is_json else ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise InputError("it starts as JSON does, but is not valid") from None
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return _Names(map(class_name, value))
    if isinstance(value, dict):
        value = value.get("id2label", value)  # a Hugging Face configuration
    if isinstance(value, dict):
        # Keras gives each class its synset and a word.
        value = {k: " ".join(map(str, v)) if isinstance(v, list) else v for k, v in value.items()}
        for pairs in (list(value.items()), [(number, name) for name, number in value.items()]):
            if all(str(number).isdecimal() and isinstance(name, str) for number, name in pairs):
                return _by_number([(int(number), class_name(name)) for number, name in pairs])
    raise InputError("as JSON it must be a list of names, or a table of names and their numbers")
