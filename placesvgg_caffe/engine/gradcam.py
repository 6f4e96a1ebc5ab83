"""Grad-CAM (Selvaraju et al., 2017): where in a crop the evidence for a class lies."""

import numpy as np
import torch

from ..formats.graph import SOURCE_TYPES, Graph
from ..formats.weights import Weights
from ..net.scores import before_probabilities
from ..runtime.errors import InputError
from .frozen import tensors_of
from .net import Net, plain_steps


class GradCam:
    def __init__(self, graph: Graph, weights: Weights, output: str, device: torch.device) -> None:
        graph = before_probabilities(graph, output)
        steps = plain_steps(graph, tensors_of(graph, weights, device))
        # The last feature map that still has some extent, before it is pooled away.
        maps = [
            index
            for index, step in enumerate(steps)
            if step.layer.type not in ("Pooling", "Dropout", *SOURCE_TYPES)
            and min(step.layer.outputs[0][2:], default=0) > 1
        ]
        if not maps:
            raise InputError(f"{graph.origin} has no convolutional feature map to draw")
        below, above = steps[: maps[-1] + 1], steps[maps[-1] + 1 :]
        self._input, self._device = graph.sources[0].tops[0], device
        self._map, self._scores = below[-1].layer.tops[0], steps[-1].layer.tops[0]
        self._below = Net(below, keep=[name for step in above for name in step.layer.bottoms])
        self._above = Net(above)

    def __call__(self, crops: np.ndarray, label: int) -> np.ndarray:
        """N x H x W x C centred crops to N coarse maps."""
        pixels = torch.from_numpy(crops).to(self._device).permute(0, 3, 1, 2)
        blobs, _ = self._below({self._input: pixels})
        features = blobs[self._map].requires_grad_()
        scores = self._above(blobs)[0][self._scores].flatten(1)
        (gradient,) = torch.autograd.grad(scores[:, label].sum(), features)
        importance = gradient.mean((2, 3), keepdim=True)
        return (importance * features.detach()).sum(1).relu().cpu().numpy()
