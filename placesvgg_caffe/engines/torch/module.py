"""A graph lowered to a `torch.nn.Module`, which training, scoring, exports and heat maps run."""

import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...formats.weights import Weights
from ...net.graph import Graph, Layer
from .layers import MODULES

Blobs = dict[str, Tensor]
Tensors = dict[str, list[Tensor]]  # each layer's parameters, by its name


class Step(NamedTuple):
    layer: Layer
    module: nn.Module


def tensors_of(graph: Graph, weights: Weights, device: torch.device) -> Tensors:
    """On the CPU they share the arrays' memory. Layers that share a parameter get one tensor."""
    by_key: dict[str, Tensor] = {}
    for layer in graph.learned:
        for param, blob in zip(layer.params, weights[layer.name]):
            tensor = torch.from_numpy(blob).to(device)
            by_key[param.key] = (
                tensor if param.is_statistic else nn.Parameter(tensor, requires_grad=False)
            )
    return {layer.name: [by_key[param.key] for param in layer.params] for layer in graph.learned}


def rounded(graph: Graph, tensors: Tensors, dtype: torch.dtype) -> Tensors:
    """With copies in `dtype` for the layers that multiply."""
    if dtype == torch.float32:
        return tensors
    layers = [layer for layer in graph.learned if layer.traits.multiplies]
    if layers and not layers[-1].convolves and layers[-1].traits.fan_in <= 4096:
        layers.pop()  # rounded scores would tie, and this layer costs little
    layers = _apart_from_the_rest(graph, layers)
    copies = {
        param.key: nn.Parameter(tensor.to(dtype), requires_grad=False)
        for layer in layers
        for param, tensor in zip(layer.params, tensors[layer.name])
    }
    return tensors | {layer.name: [copies[param.key] for param in layer.params] for layer in layers}


def _apart_from_the_rest(graph: Graph, layers: list[Layer]) -> list[Layer]:
    """Without those that share a parameter with any other layer, even at several removes."""
    others = {param.key for layer in graph.learned if layer not in layers for param in layer.params}
    apart = [layer for layer in layers if others.isdisjoint(p.key for p in layer.params)]
    return apart if apart == layers else _apart_from_the_rest(graph, apart)


def lower(graph: Graph, tensors: Mapping[str, Sequence[Tensor]]) -> list[Step]:
    """Each layer as it is written."""
    graph.require_supported()
    return [
        Step(layer, MODULES[layer.kind.name](layer, tensors[layer.name] if layer.params else ()))
        for layer in graph.computed
    ]


def as_list(outputs: Tensor | list[Tensor]) -> list[Tensor]:
    return outputs if isinstance(outputs, list) else [outputs]


class _Wiring(NamedTuple):
    name: str
    bottoms: list[str]
    tops: list[str]
    stopped: list[int]  # the bottoms that get no gradient
    loss_weights: list[float]
    spent: list[str]  # the blobs that nothing reads afterwards


class Net(nn.Module):
    """Its children are named after the layers, so a parameter is called `conv1_1.weight`."""

    def __init__(self, steps: Sequence[Step], keep: Collection[str] = ()) -> None:
        """A pass drops each blob once nothing reads it, unless it is named in `keep`."""
        super().__init__()
        self.training = any(layer.training for layer, _ in steps)
        self._wiring: list[_Wiring] = []
        last_reader = {name: layer for layer, _ in steps for name in layer.bottoms}
        for layer, module in steps:
            name = self._free_name(layer.name)
            self.add_module(name, module)
            stopped = [index for index, flows in enumerate(layer.spec.propagate_down) if not flows]
            spent = {blob for blob in layer.bottoms if last_reader[blob] is layer}
            spent -= {*keep, *layer.tops}
            self._wiring.append(
                _Wiring(name, layer.bottoms, layer.tops, stopped, layer.loss_weights, sorted(spent))
            )

    def _plain_name(self, name: str) -> str:
        return re.sub(r"\W", "_", name, flags=re.ASCII)

    def _free_name(self, name: str) -> str:
        """Caffe allows any name, such as `conv1/7x7`, and the same one twice."""
        name = self._plain_name(name) or "layer"
        while hasattr(self, name) or keyword.iskeyword(name):
            name += "_"
        return name

    def forward(self, given: Blobs) -> tuple[Blobs, Tensor]:
        """The blobs that are left at the end, and the weighted sum of the losses."""
        blobs = dict(given)
        loss = next(iter(given.values())).new_zeros((), dtype=torch.float32)
        for wiring in self._wiring:
            inputs = [blobs[name] for name in wiring.bottoms]
            for index in wiring.stopped:
                inputs[index] = inputs[index].detach()
            outputs = as_list(getattr(self, wiring.name)(*inputs))
            for name, weight, output in zip(wiring.tops, wiring.loss_weights, outputs):
                blobs[name] = output
                if weight:
                    loss = loss + weight * output.float().sum()
            for name in wiring.spent:
                del blobs[name]
        return blobs, loss
