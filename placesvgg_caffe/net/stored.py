"""The net that a caffemodel holds beside its blobs, whichever fork wrote it."""

from collections import defaultdict
from pathlib import Path

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ..formats.fields import BLOCK_NUMBERS
from ..formats.schema import Message, choice
from ..formats.weights import StoredLayer, read_layers
from ..runtime.errors import InputError
from . import messages
from .layers import TYPES
from .upgrade import current_type, upgrade

_HAS_LENGTH = 2  # a wire type
_V1_TYPE = 5
_FIRST_FREE = {False: 12, True: 43}  # below it are the fields of every layer, and of every V1 layer


def read_stored_net(path: Path) -> Message:
    """In today's syntax. It has no rules, because Caffe stores only the layers that it ran."""
    own, layers = read_layers(path)
    net = messages.Net()
    try:
        _copy(_parsed("Net", own), net)
        for stored in layers:
            _read_layer(stored, net.layers.add() if stored.is_old else net.layer.add())
    except (DecodeError, ValueError):  # the second for a name that is not UTF-8
        raise InputError(f"the layers in {path} cannot be read") from None
    return upgrade(net, str(path))


def _parsed(name: str, data: bytes) -> Message:
    return messages.classes(binary=True)[name].FromString(data)


def _copy(source: Message, target: Message) -> None:
    """By name, because the two number their fields differently."""
    for field, value in source.ListFields():
        slot = getattr(target, field.name)
        if field.message_type:
            for item in value if hasattr(value, "extend") else [value]:
                _copy_block(item, slot.add() if hasattr(slot, "add") else slot)
        elif hasattr(slot, "extend"):
            slot.extend(value)
        else:
            setattr(target, field.name, choice(source, field.name) if field.enum_type else value)


def _copy_block(source: Message, target: Message) -> None:
    target.SetInParent()
    _copy(source, target)
    for field in UnknownFieldSet(source):
        target.foreign.add(name=f"number {field.field_number}")


def _read_layer(stored: StoredLayer, layer: Message) -> None:
    common = _parsed(layer.DESCRIPTOR.name, stored.message)
    _copy(common, layer)
    if stored.oldest is not None:
        _copy_block(_parsed("V0Layer", stored.oldest), layer.layer)
        return
    blocks: dict[int, bytes] = defaultdict(bytes)
    for field in UnknownFieldSet(common):
        if field.wire_type == _HAS_LENGTH:
            blocks[field.field_number] += field.data
        elif stored.is_old and field.field_number == _V1_TYPE:
            layer.foreign.add(name="type", text=f"type: {field.data}")
    kind = TYPES.get(current_type(choice(layer, "type")) if stored.is_old else layer.type)
    own = kind.block if kind else None
    agreed = {name: numbers[stored.is_old] for name, numbers in BLOCK_NUMBERS.items()}
    for name in filter(None, ("transform_param", own)):
        if (number := agreed.get(name)) and number in blocks:
            _read_block(blocks[number], getattr(layer, name))
    # A block whose number differs from fork to fork is the one that no other block can be.
    rest = [n for n in blocks if n >= _FIRST_FREE[stored.is_old] and n not in agreed.values()]
    if own and not agreed.get(own) and len(rest) == 1:
        _read_block(blocks[rest.pop()], getattr(layer, own))
    for number in rest:
        layer.foreign.add(name=f"number {number}")


def _read_block(data: bytes, block: Message) -> None:
    try:
        _copy_block(_parsed(block.DESCRIPTOR.name, data), block)
    except (DecodeError, ValueError):
        block.foreign.add(name="of another fork")
