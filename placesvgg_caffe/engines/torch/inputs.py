"""Batches read ahead of the net. Bytes and regions cross to the device, and become floats there."""

from collections.abc import Generator, Iterable
from contextlib import closing

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...data.fed_net import FedNet
from ...data.feed import Feed
from ...data.preparation import along_rows, normalise
from ...data.views import Size
from ...net.graph import Layer
from ...runtime.parallel import ahead, cores
from .augmentation import Augmentation
from .devices import Device
from .module import Blobs

_CPU_PIECE = 1 << 17  # values for each thread, so that the later passes find them in the cache


def feed(
    net: FedNet, numbers: Iterable[int], seed: int, device: Device
) -> Generator[Blobs, None, None]:
    """The input blobs of these batches. Taking one also seeds the dropout that belongs to it."""
    intakes = [_Intake(layer, source, device) for layer, source in net.feeds]

    def prepare(number: int) -> tuple[int, list[tuple[list[Tensor], bool]], Blobs]:
        staged = []
        for intake, batch in zip(intakes, net.batches(number, seed, whole=device.is_gpu)):
            arrays = [batch.pixels, batch.regions, batch.labels]
            if intake.augmentation.is_needed:
                arrays.append(intake.augmentation.draw(number, seed))
            staged.append((list(map(device.stage, arrays)), batch.is_cut))
        ready = {top: device.stage(array) for top, array in net.arrays(number, seed).items()}
        return number, staged, ready

    with closing(ahead(prepare, numbers, min(8, cores()) if device.is_gpu else 1)) as prepared:
        for number, batches, ready in prepared:
            blobs = dict(zip(ready, device.send(list(ready.values())))) if ready else {}
            for (layer, _), intake, (staged, is_cut) in zip(net.feeds, intakes, batches):
                pixels, regions, labels, *draws = device.send(staged)
                tops = [intake(pixels, regions, is_cut), labels.float()]
                if draws:
                    tops.append(intake.augmentation.apply(tops[0], tops[1], draws[0]))
                blobs.update(zip(layer.tops, tops))
            device.seed(int(np.random.SeedSequence([seed, 2, number]).generate_state(1)[0]))
            yield blobs


class _Intake:
    """Turns one data layer's pixels into the net's input."""

    def __init__(self, layer: Layer, source: Feed, device: Device) -> None:
        self.augmentation = Augmentation(layer)
        self._crop, self._scale, self._is_gpu = source.crop, source.scale, device.is_gpu
        self._has_mean_image = source.mean.shape[:2] != (1, 1)
        # With multi_scale, the fork reads the mean's top-left corner whatever the crop.
        self._mean_follows_crop = not source.spec.transform_param.multi_scale
        width = source.mean.shape[1] if self._has_mean_image else source.crop[1]
        (self._mean,) = device.send([device.stage(along_rows(source.mean, width, source.shape[0]))])

    def __call__(self, pixels: Tensor, regions: Tensor, is_cut: bool) -> Tensor:
        crops = pixels if is_cut else cut_regions(pixels, regions, self._crop)
        values = torch.empty(crops.shape, device=crops.device)
        few = max(1, _CPU_PIECE * torch.get_num_threads() // crops[0].numel())
        step = len(crops) if self._is_gpu else few
        for start in range(0, len(crops), step):
            part = slice(start, start + step)
            normalise(values[part].copy_(crops[part]), self._mean_of(regions[part]), self._scale)
        return values.permute(0, 3, 1, 2)

    def _mean_of(self, regions: Tensor) -> Tensor:
        if not self._has_mean_image:
            return self._mean
        top, left, _, _, mirrored = regions[:, :, None].unbind(1)
        if not self._mean_follows_crop:
            top, left = torch.zeros_like(top), torch.zeros_like(left)
        rows = top + torch.arange(self._crop[0], device=regions.device)
        columns = left + _columns(self._crop[1], mirrored)
        places = rows[:, :, None] * self._mean.shape[1] + columns[:, None, :]
        return functional.embedding(places, self._mean.flatten(0, 1))


def _columns(width: int, mirrored: Tensor) -> Tensor:
    forwards = torch.arange(width, device=mirrored.device)
    return torch.where(mirrored > 0, width - 1 - forwards, forwards)


def cut_regions(images: Tensor, regions: Tensor, crop: Size) -> Tensor:
    """What `Feed` does on the host with OpenCV, to within a grey level: each of N x H x W x C
    images is cut, resized to `crop` and perhaps mirrored."""
    top, left, height, width, mirrored = regions[:, :, None].unbind(1)
    rows = top + _sources(torch.arange(crop[0], device=images.device), height, crop[0])
    columns = left + _sources(_columns(crop[1], mirrored), width, crop[1])
    # The grid runs from -1 to 1 between the outer edges of the image.
    y = (2 * rows + 1) / images.shape[1] - 1
    x = (2 * columns + 1) / images.shape[2] - 1
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), 3)
    planes = images.permute(0, 3, 1, 2).float()
    crops = functional.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    if not images.is_floating_point():
        crops.round_()
    return crops.permute(0, 2, 3, 1)


def _sources(pixels: Tensor, length: Tensor, resized: int) -> Tensor:
    """Where a bilinear resize reads each pixel. It never reads outside the region."""
    return ((pixels + 0.5) * (length / resized) - 0.5).clamp(min=0).minimum(length - 1)
