"""Which layers could never learn, because their weights start at zero."""

from collections.abc import Collection

from .graph import Graph, Layer


def _starts_at_zero(layer: Layer, index: int) -> bool:
    """The default filler gives zeros, even when `std` is given alone."""
    fillers = [param.filler for param in layer.params[index : index + 1]]
    return all(filler.type == "constant" and not filler.value for filler in fillers)


def lacks_filler(layer: Layer) -> bool:
    is_named = layer.params[0].filler.HasField("type")
    return layer.traits.multiplies and not is_named and _starts_at_zero(layer, 0)


def never_learning(graph: Graph, fresh: Collection[str]) -> list[str]:
    """Zeros do learn if a signal reaches them from below and a gradient from above, as in a last
    layer or at the end of a residual branch. That may then free others."""
    stuck = [layer for layer in graph.learned if layer.name in fresh and lacks_filler(layer)]
    while stuck:
        silent = _silent(graph, stuck)
        reached = _reached_by_gradients(graph, stuck, silent)
        freed = [layer for layer in stuck if layer in reached and layer not in silent]
        if not freed:
            break
        stuck = [layer for layer in stuck if layer not in freed]
    return [layer.name for layer in stuck]


def _silent(graph: Graph, stuck: list[Layer]) -> set[Layer]:
    """The layers whose inputs say nothing about the image."""
    blank: set[str] = set()
    silent = set()
    for layer in graph.computed:
        if blank.issuperset(layer.bottoms):
            silent.add(layer)
        is_blank = layer in silent or layer in stuck
        blank = blank | set(layer.tops) if is_blank else blank - set(layer.tops)
    return silent


def _reached_by_gradients(graph: Graph, stuck: list[Layer], silent: set[Layer]) -> set[Layer]:
    flowing = {bottom for spec in graph.unchecked for bottom in spec.bottom}
    shifted = _above_a_bias(graph, stuck)
    reached = set()
    for layer in reversed(graph.computed):
        is_reached = any(layer.loss_weights) or not flowing.isdisjoint(layer.tops)
        flowing -= set(layer.tops)
        is_shut = layer.traits.flat_at_zero and layer in silent and layer not in shifted
        if is_reached:
            reached.add(layer)
        if is_reached and not is_shut and layer not in stuck:
            flowing.update(layer.bottoms)
    return reached


def _above_a_bias(graph: Graph, stuck: list[Layer]) -> set[Layer]:
    """The layers that get a stuck layer's bias, where they would otherwise get zeros."""
    shifted: set[str] = set()
    found = set()
    for layer in graph.computed:
        if not shifted.isdisjoint(layer.bottoms) and not layer.traits.normalises:
            found.add(layer)
        is_shifted = not _starts_at_zero(layer, 1) if layer in stuck else layer in found
        shifted = shifted | set(layer.tops) if is_shifted else shifted - set(layer.tops)
    return found
