"""The torch engine's scorer: pixels and views in, one blob per view out."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...data.preparation import Preparation
from ...data.views import View, cut
from ...formats.weights import Weights
from ...net.fold import fold
from ...net.graph import Graph
from .devices import Device, memory_advice
from .fast.frozen import frozen
from .fast.stages import Stages
from .fast.streams import Streams
from .fast.trunk import Trunk, shareable
from .module import lower, rounded, tensors_of

_CPU_PASS, _GPU_PASS = 1 << 21, 1 << 28  # values in the largest blob of one pass
_FEW_CROPS = 4  # below which it takes longer to prepare tiles than they save

_Program = tuple[Trunk | None, Stages]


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
            plain = lower(graph, tensors)
            self._steps = {many: frozen(plain, by_winograd=many) for many in (False, True)}
        # A GPU convolves whole crops faster than it gathers tiles.
        self._may_share = not (device.is_gpu or preparation.cuts_first)
        self._programs: dict[tuple[bool, int], _Program] = {}
        self._streams = Streams()
        self._is_fresh = True

    def _program(self, images: int, views: Sequence[View]) -> _Program:
        many = images * len(views) >= _FEW_CROPS
        shares = len(views) > 1 and self._may_share
        shared = shareable(self._steps[many], views) if shares else 0
        if (many, shared) not in self._programs:
            steps = self._steps[many]
            trunk = Trunk(steps[:shared], self._dtype) if shared else None
            given = steps[shared - 1].layer.tops[0] if shared else self._input
            budget = _GPU_PASS if self._device.is_gpu else _CPU_PASS
            self._programs[many, shared] = trunk, Stages(steps[shared:], given, self._blob, budget)
        return self._programs[many, shared]

    def start(self, images: np.ndarray, views: Sequence[View]) -> Callable[[], np.ndarray]:
        # Someone with one photograph has no use for what would speed up the next.
        once, self._is_fresh = self._is_fresh and len(images) == 1, False
        score = partial(self._score, self._program(len(images), views), views, once)
        with memory_advice("Lower --batch-size"):
            values = score(images) if self._device.is_gpu else self._streams.map(score, images)
            return self._device.fetch(values)

    @torch.inference_mode()
    def _score(
        self, program: _Program, views: Sequence[View], once: bool, images: np.ndarray
    ) -> Tensor:
        trunk, rest = program
        step = trunk.images_at_once(views) if trunk else max(1, rest.first_pass // len(views))
        parts = (images[start : start + step] for start in range(0, len(images), step))
        values = rest(self._inputs(trunk, part, views, once) for part in parts)
        return values.float().reshape(len(images), len(views), -1)

    def _inputs(
        self, trunk: Trunk | None, images: np.ndarray, views: Sequence[View], once: bool
    ) -> Tensor:
        centred, uncut = self._preparer.centred(images, views)
        if trunk:
            return trunk(centred, uncut, once)
        return self._preparer.crops(centred.to(self._dtype), uncut)

    def close(self) -> None:
        self._streams.close()
