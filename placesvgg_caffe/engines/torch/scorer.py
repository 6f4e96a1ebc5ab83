"""The torch engine's scorer: pixels and views in, one blob per view out."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from ...data.preparation import Preparation
from ...data.views import View, cut
from ...formats.weights import Weights
from ...net.fold import fold
from ...net.graph import Graph
from .devices import Device, memory_advice
from .fast import rewrites
from .fast.trunk import Trunk, is_mostly_wide, shareable
from .module import Net, lower, rounded, tensors_of

_CPU_PASS, _GPU_PASS = 1 << 23, 1 << 28  # values in the largest blob of one pass


class Preparer:
    """A model's preparation, on a device."""

    def __init__(self, preparation: Preparation, device: Device) -> None:
        self._preparation, self._device = preparation, device
        (self._mean,) = device.send([device.stage(preparation.mean_rows())])

    def centred(self, images: np.ndarray, views: Sequence[View]) -> tuple[Tensor, Sequence[View]]:
        (pixels,) = self._device.send([self._device.stage(images)])
        values = pixels.to(torch.float32, copy=True)
        return self._preparation.centred(values, views, self._mean, torch)

    def crops(self, centred: Tensor, views: Sequence[View]) -> Tensor:
        return cut(centred, views, self._preparation.crop, torch).permute(0, 3, 1, 2)


class TorchScorer:
    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        preparation: Preparation,
        blob: str,
        device: Device,
        dtype: torch.dtype,
    ) -> None:
        graph, weights = fold(graph.up_to(blob), weights)
        self.description = f"PyTorch on {device.describe(dtype)}"
        self._device, self._dtype, self._blob = device, dtype, blob
        self._input = graph.sources[0].tops[0]
        with memory_advice("The weights alone do not fit"):
            self._preparer = Preparer(preparation, device)
            tensors = rounded(graph, tensors_of(graph, weights, device.where), dtype)
            self._steps = rewrites.frozen(lower(graph, tensors))
        # A GPU convolves whole crops faster than it gathers tiles.
        self._shareable = 0 if device.is_gpu else shareable(self._steps)
        self._is_mostly_wide = is_mostly_wide(self._steps[: self._shareable])
        self._programs: dict[int, tuple[Trunk | None, Net]] = {}

    def _program(self, shared: int) -> tuple[Trunk | None, Net]:
        if shared not in self._programs:
            trunk = Trunk(self._steps[:shared], self._dtype) if shared else None
            self._programs[shared] = trunk, Net(self._steps[shared:], keep=[self._blob])
        return self._programs[shared]

    @torch.inference_mode()
    def start(self, images: np.ndarray, views: Sequence[View]) -> Callable[[], np.ndarray]:
        with memory_advice("Lower --batch-size"):
            values = self._score(*self._preparer.centred(images, views))
            return self._device.fetch(values.float().view(len(images), len(views), -1))

    def _score(self, centred: Tensor, views: Sequence[View]) -> Tensor:
        # Tiles pay only where they share work between views, or allow Winograd's algorithm.
        shared = self._shareable if len(views) > 1 or self._is_mostly_wide else 0
        trunk, rest = self._program(shared)
        if trunk:
            name, inputs = self._steps[shared - 1].layer.tops[0], trunk(centred, views)
        else:
            name, inputs = self._input, self._preparer.crops(centred.to(self._dtype), views)
        shapes = [shape for layer, _ in self._steps[shared:] for shape in layer.outputs]
        largest = max((prod(shape[1:]) for shape in shapes), default=1)
        passes = -(-len(inputs) * largest // (_GPU_PASS if self._device.is_gpu else _CPU_PASS))
        outputs = []
        for part in inputs.chunk(passes):
            blobs, _ = rest({name: part})
            outputs.append(blobs[self._blob].reshape(len(part), -1))
        return torch.cat(outputs)

    def close(self) -> None:
        pass
