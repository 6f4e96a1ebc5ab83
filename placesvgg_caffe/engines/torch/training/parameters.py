"""A net's parameters with their gradients and history, and their update."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....formats.weights import Weights
from ....net.graph import Graph, Param
from ....net.solver import SolverFile
from ..devices import Device
from ..group import Group
from ..module import Tensors, rounded, tensors_of
from .fused import Many
from .gradients import Gradients
from .rules import RULES, Update

_CPU_BUNDLE = 1 << 18  # values, so that a rule's passes stay in the cache


class _Piece(NamedTuple):
    """The same stretch of each of a parameter's tensors."""

    value: Tensor
    gradient: Tensor
    history: Tensor
    working: Tensor


@dataclass(frozen=True)
class _Bundle:
    """Pieces that are updated together."""

    lr_mult: float
    decay_mult: float
    is_rounded: bool
    values: Many
    gradients: Many
    history: Many
    working: Many


def _by_key(graph: Graph, tensors: Tensors) -> dict[str, Tensor]:
    pairs = (pair for layer in graph.learned for pair in zip(layer.params, tensors[layer.name]))
    return {param.key: tensor for param, tensor in pairs}


def _runs(pieces: Sequence[_Piece], most: int) -> Iterator[list[_Piece]]:
    run: list[_Piece] = []
    size = 0
    for piece in pieces:
        if run and size + len(piece.value) > most:
            yield run
            run, size = [], 0
        run.append(piece)
        size += len(piece.value)
    yield run


class Parameters:
    def __init__(
        self, graph: Graph, weights: Weights, device: Device, dtype: torch.dtype, group: Group
    ) -> None:
        self._graph = graph
        exact = tensors_of(graph, weights, device.where)
        # What the layers compute with: the values themselves, or rounded copies of them.
        self.working = rounded(graph, exact, dtype)
        self._values = {key: tensor.detach() for key, tensor in _by_key(graph, exact).items()}
        self._history = {key: torch.zeros_like(value) for key, value in self._values.items()}
        learning, working = [p for p in graph.params if p.lr_mult], _by_key(graph, self.working)
        leaves = [working[param.key].requires_grad_() for param in learning]
        self.gradients = Gradients(leaves, device.where, group)
        most = len(self.gradients.buffer) if device.is_gpu else _CPU_BUNDLE
        self._bundles = self._bundle(learning, leaves, most)
        gatherers = [layer.name for layer in graph.learned if layer.traits.keeps_statistics]
        self.statistics = [tensor for name in gatherers for tensor in exact[name]]

    def _bundle(self, learning: list[Param], leaves: list[Tensor], most: int) -> list[_Bundle]:
        alike: dict[tuple[float, float, bool], list[_Piece]] = defaultdict(list)
        for param, leaf, gradient in zip(learning, leaves, self.gradients.sums):
            value, history = self._values[param.key], self._history[param.key]
            parts = [t.view(-1).split(most) for t in (value, gradient, history, leaf.detach())]
            kind = (param.lr_mult, param.decay_mult, leaf.dtype != value.dtype)
            alike[kind] += [_Piece(*tensors) for tensors in zip(*parts)]
        return [
            _Bundle(*kind, *map(Many, zip(*run)))
            for kind, pieces in alike.items()
            for run in _runs(pieces, most)
        ]

    def update(self, solver: SolverFile, rate: float, replicas: int) -> None:
        spec, rule = solver.spec, RULES[solver.method.upper()]
        if spec.clip_gradients >= 0 and self._bundles:
            # The bound is on the sum over iter_size, before the decay.
            self._clip(spec.clip_gradients * replicas)
        share = 1 / (replicas * spec.iter_size)
        for bundle in self._bundles:
            tensors = (bundle.values, bundle.gradients, bundle.history)
            step = rule(Update(spec, rate * bundle.lr_mult, bundle.decay_mult, share, *tensors))
            bundle.values.add(step, times=-1)
            if bundle.is_rounded:
                bundle.working.assign(bundle.values)

    def _clip(self, bound: float) -> None:
        norms = [norm for bundle in self._bundles for norm in bundle.gradients.norms()]
        norm = torch.linalg.vector_norm(torch.stack(norms))
        self.gradients.buffer.mul_(torch.where(norm > bound, bound / norm, 1))

    @contextmanager
    def statistics_kept(self) -> Iterator[None]:
        """Undo what the passes in this block add to BatchNorm's running sums."""
        statistics = Many(self.statistics)
        before = statistics.copy() if self.statistics else None
        yield
        if before:
            statistics.assign(before)

    def weights(self) -> Weights:
        return {
            layer.name: [self._values[param.key].cpu().numpy() for param in layer.params]
            for layer in self._graph.learned
        }

    def history(self) -> list[np.ndarray]:
        return [self._history[param.key].cpu().numpy() for param in self._graph.params]

    def restore(self, history: Sequence[np.ndarray]) -> None:
        for param, blob in zip(self._graph.params, history):
            self._history[param.key].copy_(torch.from_numpy(blob).view(param.shape))
