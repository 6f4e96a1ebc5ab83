"""Protobuf classes built from declarations like those in `fields`, with no `protoc`."""

import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from .fields import BINARY

# The classes exist only at run time, so a type checker cannot know their fields.
Message = Any

_Field = descriptor_pb2.FieldDescriptorProto
_ENTRY = re.compile(r"(\w+):(\w+)(\[\])?(?:@(\d+))?(?:=(\S+))?")


def declare(
    messages: Mapping[str, str], enums: Mapping[str, str], binary: bool = False
) -> dict[str, Any]:
    """The class of each message, by name. Classes for `binary` files have only the fields whose
    numbers are given; the others number all fields by their place."""
    file = descriptor_pb2.FileDescriptorProto(name="placesvgg.proto", syntax="proto2")
    for name, values in enums.items():
        # Each enum gets a message of its own, because several share a value's name.
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for place, entry in enumerate(values.split()):
            value, _, tag = entry.partition("@")
            enum.value.add(name=value, number=int(tag) if binary and tag else place)
    for name, entries in messages.items():
        message = file.message_type.add(name=name)
        for place, (field, kind, many, tag, default) in enumerate(_ENTRY.findall(entries), 1):
            if binary and not tag:
                continue
            label = _Field.LABEL_REPEATED if many else _Field.LABEL_OPTIONAL
            added = message.field.add(name=field, number=int(tag) if binary else place, label=label)
            if kind in enums:
                added.type, added.type_name = _Field.TYPE_ENUM, f".{kind}.Value"
            elif kind in messages:
                added.type, added.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
            if default:
                added.default_value = default
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages
    }


_BINARY = declare(BINARY, {}, binary=True)
Blob = _BINARY["Blob"]
Datum = _BINARY["Datum"]


def choice(message: Message, field: str) -> str:
    """The name of an enum field's value."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return values[getattr(message, field)].name


def clone(message: Message) -> Message:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def as_plain(message: Message) -> dict[str, Any]:
    """The fields that are set, by name, in a form that no protobuf release changes."""
    plain = {}
    for field, value in message.ListFields():
        items = list(value) if hasattr(value, "extend") else [value]
        plain[field.name] = list(map(as_plain, items)) if field.message_type else items
    return plain
