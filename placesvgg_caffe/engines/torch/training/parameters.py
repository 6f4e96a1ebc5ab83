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
from ....net.shapes import Shape
from ....net.solver import SolverFile
from ..module import Tensors, rounded, tensors_of
from .fused import Many
from .gradients import Gradients
from .rules import RULES, Update
from .setting import Setting

_CPU_BUNDLE = 1 << 18  # values, so that a rule's passes stay in the cache


class _Piece(NamedTuple):
    """The same stretch of each of a parameter's tensors."""

    value: Tensor
    gradient: Tensor
    working: Tensor
    histories: Sequence[Tensor]


class _Kind(NamedTuple):
    lr_mult: float
    decay_mult: float
    is_rounded: bool
    matrix: Shape | None  # if the rule takes them whole


@dataclass(frozen=True)
class _Bundle:
    """Pieces that are updated together."""

    kind: _Kind
    values: Many
    gradients: Many
    working: Many
    history: Many
    second_history: Many


def _bundled(kind: _Kind, pieces: Sequence[_Piece]) -> _Bundle:
    return _Bundle(
        kind,
        values=Many([piece.value for piece in pieces]),
        gradients=Many([piece.gradient for piece in pieces]),
        working=Many([piece.working for piece in pieces]),
        history=Many([piece.histories[0] for piece in pieces]),
        second_history=Many([tensor for piece in pieces for tensor in piece.histories[1:]]),
    )


def _by_key(graph: Graph, tensors: Tensors) -> dict[str, Tensor]:
    pairs = (pair for layer in graph.learned for pair in zip(layer.params, tensors[layer.name]))
    return {param.key: tensor for param, tensor in pairs}


def _hidden_weights(graph: Graph) -> set[str]:
    """The keys of all weight matrices but the last, whose rows must be free to differ in length."""
    layers = [layer for layer in graph.learned if layer.traits.multiplies]
    return {layer.params[0].key for layer in layers[:-1]}


def _runs(pieces: Sequence[_Piece], most: int) -> Iterator[list[_Piece]]:
    run: list[_Piece] = []
    size = 0
    for piece in pieces:
        if run and size + piece.value.numel() > most:
            yield run
            run, size = [], 0
        run.append(piece)
        size += piece.value.numel()
    yield run


class Parameters:
    def __init__(
        self, graph: Graph, weights: Weights, solver: SolverFile, setting: Setting
    ) -> None:
        self._graph, self._spec, self._rule = graph, solver.spec, RULES[solver.method.upper()]
        device = setting.device
        exact = tensors_of(graph, weights, device.where)
        # What the layers compute with: the values themselves, or rounded copies of them.
        self.working = rounded(graph, exact, setting.dtype)
        self._values = {key: tensor.detach() for key, tensor in _by_key(graph, exact).items()}
        self._histories = [
            {param.key: torch.zeros_like(self._values[param.key]) for param in graph.params}
            for _ in range(self._rule.histories)
        ]
        learning, working = [p for p in graph.params if p.lr_mult], _by_key(graph, self.working)
        leaves = [working[param.key].requires_grad_() for param in learning]
        self.gradients = Gradients(leaves, device.where, setting.group)
        most = len(self.gradients.buffer) if device.is_gpu else _CPU_BUNDLE
        self._bundles = self._bundle(learning, leaves, most)
        self.statistics = [self._values[param.key] for param in graph.params if param.is_statistic]

    def _bundle(self, learning: list[Param], leaves: list[Tensor], most: int) -> list[_Bundle]:
        alike: dict[_Kind, list[_Piece]] = defaultdict(list)
        matrices = _hidden_weights(self._graph) if self._rule.matrix_step else set()
        for param, leaf, gradient in zip(learning, leaves, self.gradients.sums):
            value = self._values[param.key]
            wholes = (value, gradient, leaf.detach(), *(h[param.key] for h in self._histories))
            matrix = param.shape if param.key in matrices else None
            kind = _Kind(param.lr_mult, param.decay_mult, leaf.dtype != value.dtype, matrix)
            split = [[x.view(len(x), -1)] if matrix else x.view(-1).split(most) for x in wholes]
            for parts in zip(*split):
                alike[kind].append(_Piece(parts[0], parts[1], parts[2], parts[3:]))
        return [_bundled(kind, run) for kind in alike for run in _runs(alike[kind], most)]

    def update(self, iteration: int, rate: float, replicas: int) -> None:
        spec = self._spec
        if spec.clip_gradients >= 0 and self._bundles:
            # The bound is on the sum over iter_size, before the decay.
            self._clip(spec.clip_gradients * replicas)
        share = 1 / (replicas * spec.iter_size)
        for bundle in self._bundles:
            update = Update(
                solver=spec,
                number=iteration + 1,
                rate=rate * bundle.kind.lr_mult,
                decay_mult=bundle.kind.decay_mult,
                share=share,
                values=bundle.values,
                summed=bundle.gradients,
                history=bundle.history,
                second_history=bundle.second_history,
                is_rounded=bundle.kind.is_rounded,
            )
            step = (bundle.kind.matrix and self._rule.matrix_step) or self._rule.step
            bundle.values.add(step(update), times=-1)
            if bundle.kind.is_rounded:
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

    def _stored_history(self) -> list[Tensor]:
        return [tensor for history in self._histories for tensor in history.values()]

    def history(self) -> list[np.ndarray]:
        return [tensor.cpu().numpy() for tensor in self._stored_history()]

    def restore(self, history: Sequence[np.ndarray]) -> None:
        for tensor, blob in zip(self._stored_history(), history):
            tensor.copy_(torch.from_numpy(blob).view(tensor.shape))
