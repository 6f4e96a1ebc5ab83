"""The fields of a prototxt that our schema lacks.

Each is kept, as text, in the `foreign` list of its message. So one message can name them all, and a
net still reaches the user's own Caffe whole.
"""

import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import text_encoding

from .fields import ONLY_TUNING
from .schema import Message

_GAP = r"(?:\s|#[^\n]*+)*+"
_STRING = r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'"""
_TOKEN = re.compile(rf"""{_GAP}((?:{_STRING})(?:{_GAP}(?:{_STRING}))*|[^\s{{}}<>[\]:,;#"']++|.)""")
_FIELD = re.compile(rf"{_GAP}[,;]?{_GAP}(?:[}}>]|(?P<name>\w+){_GAP}:?{_GAP})")
_RENDERED = re.compile(r'foreign \{\n *name: .*\n *text: "(.*)"\n(?: *line: .*\n)? *\}')


def set_aside(text: str, root: Message) -> str:
    """The same lines, with each unknown field or enum value wrapped in a `foreign` entry. What is
    malformed stays as it is, for the parser to report."""
    pieces, owners = [], [root.DESCRIPTOR]
    at = copied = line = 0
    while owners and (found := _FIELD.match(text, at)):
        at, name = found.end(), found["name"]
        if not name:
            owners.pop()
            continue
        field = owners[-1].fields_by_name.get(name)
        if field and field.message_type and text.startswith(("{", "<"), at):
            owners.append(field.message_type)
            at += 1
            continue
        if not (end := _end_of_value(text, at)):
            break
        if not _is_declared(field, text[at:end]):
            start = found.start("name")
            line += text.count("\n", copied, start)
            written = text[start:end]
            escaped = text_encoding.CEscape(written.encode(errors="replace"), as_utf8=False)
            entry = f'foreign {{ name: "{name}" text: "{escaped}" line: {line + 1} }}'
            pieces += [text[copied:start], entry, "\n" * written.count("\n")]
            copied, line = end, line + written.count("\n")
        at = end
    return "".join(pieces) + text[copied:]


def _end_of_value(text: str, at: int) -> int | None:
    depth = 0
    while found := _TOKEN.match(text, at):
        at = found.end()
        depth += (found[1] in "{<[") - (found[1] in "}>]")
        if depth <= 0:
            return at if depth == 0 else None
    return None


def _is_declared(field: Any, value: str) -> bool:
    if field is None:
        return False
    is_named = field.enum_type and value.isidentifier()
    return not is_named or value in field.enum_type.values_by_name


def restored(rendered: str) -> str:
    """A message's text, with each `foreign` entry as it was written."""
    return _RENDERED.sub(lambda found: text_encoding.CUnescape(found[1]).decode(), rendered)


def _messages_in(message: Message) -> Iterator[Message]:
    yield message
    for field, value in message.ListFields():
        if field.message_type and field.name != "foreign":
            for child in value if hasattr(value, "extend") else [value]:
                yield from _messages_in(child)


def unknown_fields(message: Message) -> dict[str, int]:
    """The fields that may change a result but are not understood, each with its first line. That is
    0 in a binary file."""
    found: dict[str, int] = {}
    for owner in _messages_in(message):
        for entry in owner.foreign:
            if entry.name not in ONLY_TUNING.split():
                is_value = entry.name in owner.DESCRIPTOR.fields_by_name
                what = " ".join(entry.text.split()) if is_value else f"the field {entry.name}"
                found.setdefault(f"{what[:80]} of {owner.DESCRIPTOR.name}", entry.line)
    return found


def foreign_names(message: Message) -> list[str]:
    return [entry.name for owner in _messages_in(message) for entry in owner.foreign]


def drop_foreign(message: Message) -> None:
    for owner in _messages_in(message):
        owner.ClearField("foreign")
