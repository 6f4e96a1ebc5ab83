"""Nets and solvers as text."""

import re
from pathlib import Path

from google.protobuf import text_format

from ..runtime.errors import InputError
from ..runtime.files import MIB, read_text
from .schema import Message

SIZE_LIMIT = 8 * MIB


def _source_text(path: Path) -> str:
    if path.suffix in (".caffemodel", ".solverstate", ".binaryproto"):
        raise InputError(f"{path} is a binary {path.suffix} file; a prototxt is needed here")
    return read_text(path, "prototxt", SIZE_LIMIT)


def parse(path: Path, message: Message) -> Message:
    try:
        return text_format.Parse(_source_text(path), message)
    except (text_format.ParseError, UnicodeError) as error:
        raise InputError(_explain(path, message, error)) from None


def _explain(path: Path, message: Message, error: Exception) -> str:
    line = error.GetLine() if isinstance(error, text_format.ParseError) else None
    place = f"{path}, line {line}" if line else str(path)
    unknown = re.search(r'Message type "(\w+)" has no field named "(\w+)"', str(error))
    if not unknown:
        cause = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))
        return f"{place}: {cause[:200]}"
    owner, field = unknown.groups()
    declared = message.DESCRIPTOR.file.message_types_by_name
    for other in ("Net", "Solver"):
        if owner == message.DESCRIPTOR.name and field in declared[other].fields_by_name:
            return f"{path} is a {other.lower()}, but a {owner.lower()} is needed here"
    return f"{place}: the field {field[:80]} of {owner} is unknown or not supported"


def render(message: Message, comment: str = "") -> str:
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    return header + text_format.MessageToString(message, as_utf8=True)
