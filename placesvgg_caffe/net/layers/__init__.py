"""The table of layer types. Each module here holds the records of one family."""

from ...formats.schema import Message
from ...runtime.errors import Unsupported
from . import activations, batch_norms, losses, normalising, pooling, shaping, sources, weighted
from .record import MANY, Given, LayerType, Setup

_FAMILIES = (sources, weighted, pooling, activations, batch_norms, normalising, shaping, losses)
TYPES = {kind.name: kind for family in _FAMILIES for kind in family.TYPES}


def type_of(spec: Message) -> LayerType:
    return TYPES.get(spec.type) or foreign_type(spec)


def foreign_type(spec: Message) -> LayerType:
    """What the name and the wiring of an unknown layer say about it."""
    return LayerType(
        spec.type,
        _unknown,
        bottoms=(0, MANY),
        source=None if spec.bottom else "foreign",
        is_loss="Loss" in spec.type or any(spec.loss_weight),
    )


def _unknown(given: Given) -> Setup:
    raise Unsupported(f"the layer type '{given.spec.type}'")
