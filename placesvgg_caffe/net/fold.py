"""Folding BatchNorm and Scale into the weights of the layer before them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..formats.schema import clone
from ..formats.weights import Weights
from .building import build_layer
from .graph import Graph, Layer, is_handed_on


def fold(graph: Graph, weights: Weights) -> tuple[Graph, Weights]:
    """A net with the same outputs and fewer layers. Blobs that do not change are not copied."""
    folded = {
        first.name: _merged_blobs(first, maps, weights) if maps else weights[first.name]
        for first, *maps in _runs(graph.layers)
        if first.params
    }
    return folded_graph(graph), folded


def folded_graph(graph: Graph) -> Graph:
    runs = _runs(graph.layers)
    return replace(graph, layers=[_merged(x, maps[-1]) if maps else x for x, *maps in runs])


def _runs(layers: Sequence[Layer]) -> list[list[Layer]]:
    """Each layer that stays, with those after it that it can take in."""
    runs: list[list[Layer]] = []
    for index, layer in enumerate(layers):
        is_foldable = layer.traits.channel_map and not any(layer.loss_weights)
        if is_foldable and runs[-1][0].traits.takes_channel_map and is_handed_on(layers, index - 1):
            runs[-1].append(layer)
        else:
            runs.append([layer])
    return runs


def _merged(first: Layer, last: Layer) -> Layer:
    spec = clone(first.spec)
    spec.top[:] = last.tops
    for param in spec.param:
        param.ClearField("name")  # its blobs are no longer those of any other layer
    settings = first.kind.settings_of(spec)
    settings.ClearField("bias_term")  # which is on by default
    return build_layer(spec, first.inputs, first.training)


def _merged_blobs(first: Layer, maps: Sequence[Layer], weights: Weights) -> list[np.ndarray]:
    weight, *own_bias = weights[first.name]
    gain = np.ones(len(weight))
    bias = own_bias[0] if own_bias else np.zeros(len(weight))
    for layer in maps:
        assert layer.traits.channel_map
        factor, shift = layer.traits.channel_map([b.astype(float) for b in weights[layer.name]])
        gain = gain * factor
        bias = bias * factor + shift
    per_output = gain.astype(np.float32).reshape(-1, *[1] * (weight.ndim - 1))
    return [weight * per_output, bias.astype(np.float32)]
