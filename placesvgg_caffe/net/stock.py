"""A deploy net rewritten in the layers of Caffe 1.0."""

from dataclasses import replace

from ..formats.schema import Message
from ..formats.weights import Weights
from . import messages
from .graph import Graph, Layer
from .layers import TYPES
from .layers.record import Part
from .passes import as_deploy, rename_blob


def in_stock_layers(graph: Graph, weights: Weights) -> tuple[Message, Weights]:
    """Each blob's name still stands for its last value."""
    net = as_deploy(replace(graph, layers=graph.sources))
    stock: Weights = {}
    for layer in graph.computed:
        blobs = weights.get(layer.name, [])
        if not layer.in_stock:
            net.layer.append(layer.spec)
            stock |= {layer.name: blobs} if layer.params else {}
            continue
        parts, bottoms = layer.in_stock(blobs), list(layer.bottoms)
        if len(parts) > 1 and layer.tops[0] in bottoms:  # several layers cannot work in place
            earlier = _inner_name(layer, "before")
            rename_blob(net, layer.tops[0], earlier)
            bottoms = [earlier if name == layer.tops[0] else name for name in bottoms]
        specs = [_spec(layer, part, bottoms) for part in parts]
        specs[-1].top[:] = layer.tops
        net.layer.extend(specs)
        stock |= {spec.name: list(part.blobs) for spec, part in zip(specs, parts) if part.blobs}
    return net, stock


def _inner_name(layer: Layer, name: str) -> str:
    return f"{layer.name}.{name or 'whole'}"


def _spec(layer: Layer, part: Part, bottoms: list[str]) -> Message:
    spec = messages.Layer(
        name=_inner_name(layer, part.name) if part.name else layer.name,
        type=part.type,
        bottom=[bottoms[b] if isinstance(b, int) else _inner_name(layer, b) for b in part.bottoms],
        top=[_inner_name(layer, top) for top in part.tops or [part.name]],
        param=part.param,
    )
    if part.settings:
        spec.MergeFrom(messages.Layer(**{str(TYPES[part.type].block): part.settings}))
    return spec
