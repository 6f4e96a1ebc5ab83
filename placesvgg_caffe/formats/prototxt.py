"""Nets and solvers as text."""

import re
from pathlib import Path

from google.protobuf import text_format

from ..runtime.errors import InputError
from ..runtime.files import MIB, read_text
from . import foreign
from .schema import Message

SIZE_LIMIT = 8 * MIB


def _source_text(path: Path) -> str:
    if path.suffix in (".caffemodel", ".solverstate", ".binaryproto"):
        raise InputError(f"{path} is a binary {path.suffix} file; a prototxt is needed here")
    return read_text(path, "prototxt", SIZE_LIMIT)


def parse(path: Path, message: Message) -> Message:
    return parse_text(_source_text(path), message, str(path))


def parse_text(text: str, message: Message, origin: str) -> Message:
    """Fields that we do not declare are kept: see `foreign`."""
    try:
        try:
            return text_format.Parse(text, message)
        except text_format.ParseError:
            message.Clear()
            text_format.Parse(foreign.set_aside(text, message), message)
    except (text_format.ParseError, UnicodeError) as error:
        raise InputError(_explain(origin, error)) from None
    _require_kind(message, origin)
    return message


def _require_kind(message: Message, origin: str) -> None:
    wanted, declared = message.DESCRIPTOR.name, message.DESCRIPTOR.file.message_types_by_name
    other = "Solver" if wanted == "Net" else "Net"
    theirs = declared[other].fields_by_name
    is_like_other = any(entry.name in theirs for entry in message.foreign)
    if is_like_other and all(field.name in theirs for field, _ in message.ListFields()):
        raise InputError(f"{origin} is a {other.lower()}, but a {wanted.lower()} is needed here")


def _explain(origin: str, error: Exception) -> str:
    line = error.GetLine() if isinstance(error, text_format.ParseError) else None
    place = f"{origin}, line {line}" if line else origin
    if unknown := re.search(r'Message type "(\w+)" has no field named "(\w+)"', str(error)):
        return f"{place}: the field {unknown[2][:80]} of {unknown[1]} is unknown and malformed"
    cause = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))
    return f"{place}: {cause[:200]}"


def render(message: Message, comment: str = "") -> str:
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    return header + foreign.restored(text_format.MessageToString(message, as_utf8=True))
