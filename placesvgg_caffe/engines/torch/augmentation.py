"""The torch dialect's changes to training crops: contrast and brightness jitter, and mixup."""

import numpy as np
import torch
from torch import Tensor

from ...net.graph import Layer

_BRIGHTNESS = 128  # grey levels, at a jitter of 1


class Augmentation:
    """Of one data layer. Like its crops, it is a function of the seed and the batch's number."""

    def __init__(self, layer: Layer) -> None:
        transform = layer.spec.transform_param
        self._jitter = transform.jitter if layer.training else 0
        self._mixup = transform.mixup if layer.training else 0
        self._scale, self._batch_size = transform.scale, layer.outputs[0][0]
        self.is_needed = bool(self._jitter) or len(layer.tops) > 2

    def draw(self, number: int, seed: int) -> np.ndarray:
        """For each image: its contrast, its brightness, and the share of its partner."""
        rng = np.random.default_rng([seed, 4, number])
        contrast, brightness = rng.uniform(-self._jitter, self._jitter, (2, self._batch_size))
        shares = np.zeros(self._batch_size)
        if self._mixup:
            shares = rng.beta(self._mixup, self._mixup, self._batch_size)
        brightness *= _BRIGHTNESS * self._scale
        return np.array([1 + contrast, brightness, np.minimum(shares, 1 - shares)], np.float32)

    def apply(self, images: Tensor, labels: Tensor, draws: Tensor) -> Tensor:
        """Changes `images`, and returns each one's partner as a label and a share. The partner is
        the image before it."""
        contrast, brightness, shares = draws[:, :, None, None, None]
        if self._jitter:
            images.mul_(contrast).add_(brightness)
        if self._mixup:
            images.lerp_(images.roll(1, 0), shares)
        return torch.stack([labels.roll(1), shares.ravel()], 1)
