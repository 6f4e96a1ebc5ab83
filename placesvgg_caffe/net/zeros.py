"""Which layers could never learn, because their weights start at zero."""

from collections.abc import Collection

from .graph import Graph, Layer, Param


def _is_zero(param: Param) -> bool:
    """The default filler gives zeros, even when `std` is given alone."""
    return param.filler.type == "constant" and not param.filler.value


def lacks_filler(layer: Layer) -> bool:
    weight = layer.params[0]
    return layer.traits.multiplies and not weight.filler.HasField("type") and _is_zero(weight)


def never_learning(graph: Graph, fresh: Collection[str]) -> list[str]:
    """Zeros do learn if values reach them from below and a gradient from above, as in a last layer
    or at the end of a residual branch. That may then free others."""
    in_use = _reached_by_gradients(graph, shut=set())
    stuck = [x for x in graph.learned if x in in_use and x.name in fresh and lacks_filler(x)]
    while stuck:
        given_zeros = _given_zeros(graph, stuck, fresh)
        flat = {layer for layer in given_zeros if layer.traits.flat_at_zero}
        freed = _reached_by_gradients(graph, shut={*stuck, *flat}) - given_zeros
        if freed.isdisjoint(stuck):
            break
        stuck = [layer for layer in stuck if layer not in freed]
    return [layer.name for layer in stuck]


def _keeps_zeros(layer: Layer, fresh: Collection[str]) -> bool:
    """If in doubt, it does not."""
    traits = layer.traits
    if layer.params:
        biases = [param for param in layer.params if param.role == "bias"]
        return layer.name in fresh and all(map(_is_zero, biases))
    if traits.mixture:
        return not traits.mixture.shift
    return bool(traits.rearranges or traits.pools or traits.keeps_positives or traits.flat_at_zero)


def _given_zeros(graph: Graph, stuck: list[Layer], fresh: Collection[str]) -> set[Layer]:
    zeros: set[str] = set()
    found = set()
    for layer in graph.computed:
        if zeros.issuperset(layer.bottoms):
            found.add(layer)
        if (layer in found or layer in stuck) and _keeps_zeros(layer, fresh):
            zeros.update(layer.tops)
        else:
            zeros.difference_update(layer.tops)
    return found


def _reached_by_gradients(graph: Graph, shut: set[Layer]) -> set[Layer]:
    """Those that are `shut` pass none on."""
    flowing = {bottom for spec in graph.unchecked for bottom in spec.bottom}
    reached = set()
    for layer in reversed(graph.computed):
        if any(layer.loss_weights) or not flowing.isdisjoint(layer.tops):
            reached.add(layer)
        flowing.difference_update(layer.tops)
        if layer in reached and layer not in shut:
            flowing.update(layer.bottoms)
    return reached
