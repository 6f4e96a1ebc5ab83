"""Crops on which two forms of a model are compared."""

import numpy as np

from ..data.images import resize
from ..data.preparation import Preparation


def probes(taken: Preparation) -> np.ndarray:
    """In RGB, from faint to vivid. Plain noise would saturate the softmax and hide any error."""
    rng = np.random.default_rng(0)
    coarse = (rng.standard_normal((9, 9, taken.channels), np.float32) for _ in range(3))
    patterns = (resize(pattern, taken.crop) for pattern in coarse)
    crops = [taken.mean + contrast * pattern for contrast, pattern in zip((4, 20, 60), patterns)]
    return np.clip(crops, 0, 255).astype(np.uint8)[..., ::-1].copy()
