"""What a net or a solver asks for that we cannot compute."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..formats.foreign import unknown_fields
from ..formats.schema import Message
from ..runtime.errors import some
from .layers import TYPES


@dataclass(frozen=True)
class Missing:
    what: str
    layer: str | None = None
    line: int = 0


def missing_fields(message: Message, layer: str | None = None) -> list[Missing]:
    return [Missing(what, layer, line) for what, line in unknown_fields(message).items()]


def missing_in(spec: Message) -> list[Missing]:
    """As far as a layer's text shows it. The fields of an unknown type are no further news."""
    if not spec.type:
        return missing_fields(spec, spec.name) or [Missing("a layer without a type", spec.name)]
    if spec.type not in TYPES:
        return [Missing(f"the layer type '{spec.type}'", spec.name)]
    return missing_fields(spec, spec.name)


def describe(origin: str, missing: Iterable[Missing], advises: bool = True) -> str:
    """One message for all of it."""
    alike: dict[str, list[Missing]] = {}
    for item in missing:
        alike.setdefault(item.what, []).append(item)
    lines = [f"{origin} uses what is unknown or not supported here:"]
    for what, items in alike.items():
        layers = list(dict.fromkeys(item.layer for item in items if item.layer))
        line = f"line {items[0].line}: " if items[0].line else ""
        lines.append(f"  {line}{what}" + (f", in {some(layers, 3)}" if layers else ""))
    if advises:
        lines.append("If your own Caffe has all of this, add --engine caffe")
    return "\n".join(lines)
