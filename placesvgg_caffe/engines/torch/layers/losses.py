"""Losses, and the layers that only report on scores. They compute in float32."""

from math import log, prod

import torch
from torch import Tensor
from torch.nn import functional

from ....formats.schema import Message, choice
from ....net.graph import Layer
from ....runtime.errors import InputError
from .base import LayerModule

_CEILING = -log(torch.finfo(torch.float32).tiny)


def _normalization(settings: Message, default: str) -> str:
    if settings.HasField("normalization"):
        return choice(settings, "normalization")
    if settings.HasField("normalize"):
        return "VALID" if settings.normalize else "BATCH_SIZE"
    return default


def _counting(labels: Tensor, ignored: int | None) -> Tensor:
    return torch.ones_like(labels, dtype=torch.bool) if ignored is None else labels != ignored


def _normalised(costs: Tensor, counts: Tensor, batch: int, normalization: str) -> Tensor:
    total = (costs * counts).sum()
    if normalization == "VALID":
        return total / counts.sum().clamp(min=1)
    return total / {"FULL": len(costs), "BATCH_SIZE": batch, "NONE": 1}[normalization]


def _require_range(labels: Tensor, classes: int, layer: str) -> None:
    low, high = map(int, labels.aminmax())
    if low < 0 or high >= classes:
        raise InputError(f"layer {layer} got labels from {low} to {high}, outside [0, {classes})")


class _AgainstLabels(LayerModule):
    def read(self, layer: Layer) -> None:
        assert layer.traits.labels
        self.axis, self.ignored = layer.traits.labels.axis, layer.traits.labels.ignored
        self.name = layer.name

    def _rows(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Scores with one row per label, the labels as a column, and which of them count."""
        rows = scores.float().movedim(self.axis, -1).reshape(-1, scores.shape[self.axis])
        labels = labels.long().reshape(-1, 1)
        counts = _counting(labels, self.ignored)
        labels = labels * counts
        # Only those straight from a data layer were checked as they were read. A GPU cannot wait.
        if not (labels.is_cuda or torch.compiler.is_compiling()):
            _require_range(labels, rows.shape[1], self.name)
        return rows, labels, counts


class SoftmaxWithLoss(_AgainstLabels):
    def read(self, layer: Layer) -> None:
        super().read(layer)
        self.normalization = _normalization(layer.settings, default="VALID")
        self.smoothing = layer.settings.label_smoothing

    def forward(self, scores: Tensor, labels: Tensor, partners: Tensor | None = None) -> Tensor:
        rows, labels, counts = self._rows(scores, labels)
        logs = rows.log_softmax(1)
        costs = -logs.gather(1, labels)
        if partners is not None:
            _, others, count_too = self._rows(scores, partners[:, 0])
            costs = costs.lerp(-logs.gather(1, others), partners[:, 1:] * count_too)
        if self.smoothing:
            costs = costs.lerp(-logs.mean(1, keepdim=True), self.smoothing)
        # Caffe caps a sample's cost, but not its gradient.
        capped = costs.detach().clamp(max=_CEILING) + (costs - costs.detach())
        return _normalised(capped, counts, prod(scores.shape[: self.axis]), self.normalization)


class SigmoidCrossEntropyLoss(LayerModule):
    def read(self, layer: Layer) -> None:
        settings = layer.settings
        self.normalization = _normalization(settings, default="BATCH_SIZE")
        self.ignored = settings.ignore_label if settings.HasField("ignore_label") else None

    def forward(self, scores: Tensor, targets: Tensor) -> Tensor:
        targets = targets.detach().float().ravel()
        costs = functional.binary_cross_entropy_with_logits(
            scores.float().ravel(), targets, reduction="none"
        )
        counts = _counting(targets.long(), self.ignored)
        return _normalised(costs, counts, len(scores), self.normalization)


class MultinomialLogisticLoss(_AgainstLabels):
    def forward(self, probabilities: Tensor, labels: Tensor) -> Tensor:
        rows, labels, _ = self._rows(probabilities, labels)
        true = rows.gather(1, labels)
        floored = true.detach().clamp(min=1e-20) + (true - true.detach())
        return -floored.log().mean()


class HingeLoss(_AgainstLabels):
    def read(self, layer: Layer) -> None:
        super().read(layer)
        self.squares = choice(layer.settings, "norm") == "L2"

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        rows, labels, _ = self._rows(scores, labels)
        is_true = torch.arange(rows.shape[1], device=rows.device) == labels
        shortfalls = (1 + torch.where(is_true, -rows, rows)).relu()
        costs = shortfalls.square() if self.squares else shortfalls
        return costs.sum() / len(rows)


class EuclideanLoss(LayerModule):
    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        difference = first.float().ravel() - second.float().ravel()
        return difference.square().sum() / (2 * len(first))


class Accuracy(_AgainstLabels):
    def read(self, layer: Layer) -> None:
        super().read(layer)
        self.top_k, self.by_class = layer.settings.top_k, len(layer.tops) > 1

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor | list[Tensor]:
        rows, labels, counts = self._rows(scores.detach(), labels)
        true = rows.gather(1, labels)
        # In Caffe 1.0 a tie goes to the higher class number.
        later = torch.arange(rows.shape[1], device=rows.device) > labels
        rank = ((rows > true) | ((rows == true) & later)).sum(1, keepdim=True)
        right = (rank < self.top_k) & counts & true.isfinite()
        overall = right.sum() / counts.sum().clamp(min=1)
        if not self.by_class:
            return overall
        members = (torch.arange(rows.shape[1], device=rows.device) == labels) & counts
        return [overall, (members & right).sum(0) / members.sum(0).clamp(min=1)]


class ArgMax(LayerModule):
    def read(self, layer: Layer) -> None:
        settings = layer.settings
        self.axis = settings.axis if settings.HasField("axis") else None
        self.top_k, self.gives_values = settings.top_k, settings.out_max_val
        self.row_shape = layer.outputs[0][1:]

    def forward(self, x: Tensor) -> Tensor:
        x = x.detach().float()
        rows, axis = (x.flatten(1), 1) if self.axis is None else (x, self.axis)
        # From the end of a stable ascending order, so that a tie goes to the higher place.
        ordered = rows.sort(dim=axis, stable=True)
        values, places = (part.flip(axis).narrow(axis, 0, self.top_k).float() for part in ordered)
        if self.axis is not None:
            return values if self.gives_values else places
        joined = torch.cat([places, values], 1) if self.gives_values else places
        return joined.reshape(-1, *self.row_shape)


MODULES = [
    SoftmaxWithLoss,
    SigmoidCrossEntropyLoss,
    MultinomialLogisticLoss,
    HingeLoss,
    EuclideanLoss,
    Accuracy,
    ArgMax,
]
