"""The classes of nets and solvers: Caffe's common fields, with those of each layer type."""

from functools import cache
from typing import Any

from ..formats.fields import ENUMS, FOREIGN, TEXT
from ..formats.schema import declare
from .layers import TYPES


@cache
def classes(binary: bool) -> dict[str, Any]:
    """Those that everything works on, or those that parse a caffemodel's layers."""
    # A type's settings are a message of the same name.
    with_fields = [kind for kind in TYPES.values() if kind.fields]
    settings = " ".join(f"{kind.block}:{kind.name}" for kind in with_fields)
    messages = {name: fields.format(settings=settings) for name, fields in TEXT.items()}
    enums = dict(ENUMS)
    for kind in with_fields:
        messages[kind.name] = kind.fields
        enums.update(kind.enums)
    messages = {name: f"{fields} foreign:Foreign[]" for name, fields in messages.items()}
    return declare(messages | {"Foreign": FOREIGN}, enums, binary)


_CLASSES = classes(binary=False)
Filler = _CLASSES["Filler"]
Layer = _CLASSES["Layer"]
Net = _CLASSES["Net"]
Param = _CLASSES["Param"]
Solver = _CLASSES["Solver"]
State = _CLASSES["State"]
