"""Grad-CAM (Selvaraju et al., 2017): where in a crop the evidence for a class lies."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ...data.views import View
from ...model.model import TrainedModel
from ...net.graph import Layer
from ...net.scores import before_probabilities
from ...runtime.errors import InputError
from .devices import Device
from .module import Net, lower, tensors_of
from .scorer import Preparer


def _makes_a_map(layer: Layer) -> bool:
    """Whether it computes features that still have some extent."""
    is_new = not (layer.traits.pools or layer.traits.rearranges)
    size = layer.outputs[0][2:]
    return is_new and len(size) == 2 and min(size) > 1


class GradCam:
    @torch.inference_mode(False)  # which also turns gradients on, whatever the caller has set
    def __init__(self, model: TrainedModel, device: Device) -> None:
        graph = before_probabilities(model.graph, model.scores.blob)
        steps = lower(graph, tensors_of(graph, model.weights, device.where))
        maps = [step for step in steps if _makes_a_map(step.layer)]
        if not maps:
            raise InputError(f"{graph.origin} has no convolutional feature map to draw")
        maps[-1].module.register_forward_hook(self._take_features)
        self._input, self._scores = graph.sources[0].tops[0], steps[-1].layer.tops[0]
        self._preparer = Preparer(model.preparation, device)
        self._net = Net(steps)

    def _take_features(self, module: nn.Module, inputs: object, output: Tensor) -> None:
        self._features = output.requires_grad_()

    @torch.inference_mode(False)
    def __call__(self, image: np.ndarray, views: Sequence[View], label: int) -> np.ndarray:
        """A coarse map for each view of a fitted image."""
        crops = self._preparer.crops(*self._preparer.centred(image[None], views))
        blobs, _ = self._net({self._input: crops})
        evidence = blobs[self._scores].flatten(1)[:, label].sum()
        (gradient,) = torch.autograd.grad(evidence, self._features)
        importance = gradient.mean((2, 3), keepdim=True)
        return (importance * self._features.detach()).sum(1).relu().cpu().numpy()
