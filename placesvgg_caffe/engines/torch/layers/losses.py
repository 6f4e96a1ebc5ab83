"""Losses, and Accuracy. They compute in float32 whatever the rest of the net uses."""

from math import log, prod

import torch
from torch import Tensor
from torch.nn import functional

from ....formats.schema import Message, choice
from ....net.graph import Layer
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


class _AgainstLabels(LayerModule):
    def read(self, layer: Layer) -> None:
        assert layer.traits.labels
        self.axis, self.ignored = layer.traits.labels.axis, layer.traits.labels.ignored

    def _rows(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Scores with one row per label, the labels as a column, and which of them count."""
        rows = scores.float().movedim(self.axis, -1).reshape(-1, scores.shape[self.axis])
        labels = labels.long().reshape(-1, 1)
        counts = _counting(labels, self.ignored)
        return rows, labels * counts, counts


class SoftmaxWithLoss(_AgainstLabels):
    def read(self, layer: Layer) -> None:
        super().read(layer)
        self.normalization = _normalization(layer.settings, default="VALID")

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        rows, labels, counts = self._rows(scores, labels)
        costs = -rows.log_softmax(1).gather(1, labels)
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
        self.top_k = layer.settings.top_k

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        rows, labels, counts = self._rows(scores.detach(), labels)
        true = rows.gather(1, labels)
        # In Caffe 1.0 a tie goes to the higher class number.
        later = torch.arange(rows.shape[1], device=rows.device) > labels
        rank = ((rows > true) | ((rows == true) & later)).sum(1, keepdim=True)
        right = (rank < self.top_k) & counts & true.isfinite()
        return right.sum() / counts.sum().clamp(min=1)


MODULES = [SoftmaxWithLoss, SigmoidCrossEntropyLoss, HingeLoss, EuclideanLoss, Accuracy]
