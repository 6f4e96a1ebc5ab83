"""The forward pass of each layer type, in the families of net/layers. Autograd does the rest."""

from . import activations, batch_norms, losses, normalising, pooling, shaping, weighted
from .base import LayerModule

_FAMILIES = (weighted, pooling, activations, batch_norms, normalising, shaping, losses)
MODULES: dict[str, type[LayerModule]] = {
    module.__name__: module for family in _FAMILIES for module in family.MODULES
}
MODULES.update(weighted.ALIASES)
