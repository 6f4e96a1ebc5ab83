"""A net from its prototxt, and back."""

from collections.abc import Iterable
from pathlib import Path

from ..formats import prototxt
from ..formats.schema import Message, clone
from . import messages
from .upgrade import upgrade

_PATH_FIELDS = ("source", "root_folder", "mean_file")


def read_net(path: Path) -> Message:
    """A net in today's syntax, whichever syntax the file uses."""
    return upgrade(prototxt.parse(path, messages.Net()), str(path))


def without_paths(layer: Message) -> Message:
    layer = clone(layer)
    blocks = [block for field, block in layer.ListFields() if field.name.endswith("_param")]
    for block in blocks:
        for field, _ in block.ListFields():
            if field.name in _PATH_FIELDS:
                block.ClearField(field.name)
    return layer


def render_layers(name: str, layers: Iterable[Message]) -> str:
    """A net that may be shared: it says nothing about the machine that it ran on."""
    return prototxt.render(messages.Net(name=name, layer=map(without_paths, layers)))
