"""Batch normalisation, as BVLC Caffe, NVCaffe and the multi-GPU fork each have it."""

import torch
from torch import Tensor
from torch.nn import functional

from ....net.graph import Layer
from ....net.layers.batch_norms import SMALLEST_NVCAFFE_EPS, stored_statistics
from .base import LayerModule

Affine = tuple[Tensor | None, Tensor | None]  # each channel's factor and shift


class _Normalising(LayerModule):
    weight: Tensor | None
    bias: Tensor | None
    mean: Tensor
    variance: Tensor
    eps: float

    def _affine(self) -> Affine:
        if self.weight is None or self.bias is None:
            return None, None
        return self.weight.ravel(), self.bias.ravel()

    def _by_stored(self, x: Tensor, mean: Tensor, variance: Tensor, affine: Affine) -> Tensor:
        return functional.batch_norm(x, mean.ravel(), variance.ravel(), *affine, eps=self.eps)

    def _by_batch(self, x: Tensor, affine: Affine) -> tuple[Tensor, Tensor, Tensor]:
        """The output, with the batch's mean and its unbiased variance."""
        mean, variance = (torch.zeros(x.shape[1], device=x.device) for _ in range(2))
        weight, bias = affine
        if x.numel() == x.shape[1]:  # one value per channel, which PyTorch refuses
            y = x * 0 if bias is None else x * 0 + bias.view(x.shape)
            return y, x.detach().ravel().float(), variance
        y = functional.batch_norm(x, mean, variance, weight, bias, True, 1.0, self.eps)
        return y, mean, variance


class BatchNorm(_Normalising):
    means: Tensor
    variances: Tensor
    count: Tensor

    def read(self, layer: Layer) -> None:
        self.optional("weight", "bias")
        settings = layer.settings
        self.eps, self.retention = settings.eps, settings.moving_average_fraction
        is_told = settings.HasField("use_global_stats")
        self.uses_stored = settings.use_global_stats if is_told else None
        if self.weight is not None:
            self.eps = max(self.eps, SMALLEST_NVCAFFE_EPS)

    @property
    def reads_stored(self) -> bool:
        return not self.training if self.uses_stored is None else self.uses_stored

    def forward(self, x: Tensor) -> Tensor:
        return self.as_in_bvlc(x) if self.weight is None else self._as_in_nvcaffe(x)

    def as_in_bvlc(
        self, x: Tensor, factor: Tensor | None = None, shift: Tensor | None = None
    ) -> Tensor:
        if self.reads_stored:
            stored = stored_statistics(self.means, self.variances, self.count)
            return self._by_stored(x, *stored, (factor, shift))
        y, mean, variance = self._by_batch(x, (factor, shift))
        self.gather(mean, variance)
        return y

    def gather(self, mean: Tensor, variance: Tensor) -> None:
        self.means.mul_(self.retention).add_(mean)
        self.variances.mul_(self.retention).add_(variance)
        self.count.mul_(self.retention).add_(1)

    def _as_in_nvcaffe(self, x: Tensor) -> Tensor:
        if not self.training:
            return self._by_stored(x, self.mean, self.variance, self._affine())
        y, mean, variance = self._by_batch(x, self._affine())
        share = 1 - self.retention * self.variance.any()  # the first batch counts in full
        self.mean.lerp_(mean, share)
        self.variance.lerp_(variance, share)
        return y


class BN(_Normalising):
    def read(self, layer: Layer) -> None:
        settings = layer.settings
        self.eps, self.retention, self.is_frozen = settings.eps, settings.momentum, settings.frozen

    def forward(self, x: Tensor) -> Tensor:
        if self.is_frozen or not self.training:
            return self._by_stored(x, self.mean, self.variance, self._affine())
        y, mean, unbiased = self._by_batch(x, self._affine())
        biased = unbiased * (1 - x.shape[1] / x.numel())
        self.mean.lerp_(mean[None], 1 - self.retention)
        self.variance.lerp_(biased[None], 1 - self.retention)
        return y


MODULES = [BatchNorm, BN]
