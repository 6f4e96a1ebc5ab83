"""The classes of nets and solvers: Caffe's common fields, with those of each layer type."""

from typing import Any

from ..formats.fields import ENUMS, TEXT
from ..formats.schema import declare
from .layers import TYPES


def _declare() -> dict[str, Any]:
    # A type's settings are a message of the same name.
    with_fields = [kind for kind in TYPES.values() if kind.fields]
    settings = " ".join(f"{kind.block}:{kind.name}" for kind in with_fields)
    messages = {name: fields.format(settings=settings) for name, fields in TEXT.items()}
    enums = dict(ENUMS)
    for kind in with_fields:
        messages[kind.name] = kind.fields
        enums.update(kind.enums)
    return declare(messages, enums)


_CLASSES = _declare()
Filler = _CLASSES["Filler"]
Layer = _CLASSES["Layer"]
Net = _CLASSES["Net"]
Param = _CLASSES["Param"]
Solver = _CLASSES["Solver"]
State = _CLASSES["State"]
