"""The table of layer types. Each module here holds the records of one family."""

from ...formats.schema import Message
from ...runtime.errors import InputError
from . import activations, batch_norms, losses, normalising, pooling, shaping, sources, weighted
from .record import LayerType

_FAMILIES = (sources, weighted, pooling, activations, batch_norms, normalising, shaping, losses)
TYPES = {kind.name: kind for family in _FAMILIES for kind in family.TYPES}


def type_of(spec: Message) -> LayerType:
    if spec.type not in TYPES:
        known = ", ".join(sorted(TYPES))
        raise InputError(f"the layer type '{spec.type}' is not supported. Supported: {known}")
    return TYPES[spec.type]
