"""Nets and solvers as text."""

import re
from collections.abc import Iterable
from pathlib import Path

from google.protobuf import text_format

from ..runtime.errors import InputError
from ..runtime.files import MIB, read_text
from . import schema
from .schema import Message
from .upgrade import upgrade

SIZE_LIMIT = 8 * MIB
_PATHS = (
    ("data_param", "source"),
    ("image_data_param", "source"),
    ("image_data_param", "root_folder"),
    ("transform_param", "mean_file"),
)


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
    for other in (schema.Net, schema.Solver):
        if owner == type(message).__name__ and field in other.DESCRIPTOR.fields_by_name:
            return f"{path} is a {other.__name__.lower()}, but a {owner.lower()} is needed here"
    return f"{place}: the field {field[:80]} of {owner} is unknown or not supported"


def read_net(path: Path) -> Message:
    """A net in today's syntax, whichever syntax the file uses."""
    return upgrade(parse(path, schema.Net()), str(path))


def render(message: Message, comment: str = "") -> str:
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    return header + text_format.MessageToString(message, as_utf8=True)


def without_paths(layer: Message) -> Message:
    layer = schema.clone(layer)
    for owner, field in _PATHS:
        if getattr(layer, owner).HasField(field):
            getattr(layer, owner).ClearField(field)
    return layer


def render_layers(name: str, layers: Iterable[Message]) -> str:
    """A net that may be shared: it says nothing about the machine that it ran on."""
    return render(schema.Net(name=name, layer=map(without_paths, layers)))
