"""Losses, and Accuracy. They compute in float32 whatever the rest of the net uses."""

from math import log, prod

import torch
from torch import Tensor

from ....formats.schema import choice
from ....net.graph import Layer
from .base import LayerModule

_CEILING = -log(torch.finfo(torch.float32).tiny)


class _AgainstLabels(LayerModule):
    def read(self, layer: Layer) -> None:
        assert layer.traits.labels
        self.axis, self.ignored = layer.traits.labels.axis, layer.traits.labels.ignored

    def _rows(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Scores with one row per label, the labels as a column, and which of them count."""
        rows = scores.float().movedim(self.axis, -1).reshape(-1, scores.shape[self.axis])
        labels = labels.long().reshape(-1, 1)
        if self.ignored is None:
            return rows, labels, torch.ones_like(labels, dtype=torch.bool)
        counts = labels != self.ignored
        return rows, labels * counts, counts


class SoftmaxWithLoss(_AgainstLabels):
    def read(self, layer: Layer) -> None:
        super().read(layer)
        settings = layer.settings
        self.normalization = choice(settings, "normalization")
        if settings.HasField("normalize") and not settings.HasField("normalization"):
            self.normalization = "VALID" if settings.normalize else "BATCH_SIZE"

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        rows, labels, counts = self._rows(scores, labels)
        costs = -rows.log_softmax(1).gather(1, labels)
        # Caffe caps a sample's cost, but not its gradient.
        capped = costs.detach().clamp(max=_CEILING) + (costs - costs.detach())
        total = (capped * counts).sum()
        if self.normalization == "VALID":
            return total / counts.sum().clamp(min=1)
        divisors = {"FULL": len(rows), "BATCH_SIZE": prod(scores.shape[: self.axis]), "NONE": 1}
        return total / divisors[self.normalization]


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


MODULES = [SoftmaxWithLoss, EuclideanLoss, Accuracy]
