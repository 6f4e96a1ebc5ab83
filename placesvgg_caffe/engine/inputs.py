"""Batches prepared ahead of the net, and turned from bytes into its input on the device."""

from collections.abc import Generator, Iterable
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from ..data.fed_net import FedNet
from ..runtime.parallel import ahead, cores
from .layers import Pass
from .net import Blobs

_CPU_PIECE = 1 << 17


def feed(
    net: FedNet, numbers: Iterable[int], seed: int, device: torch.device, replicas: int = 1
) -> Generator[tuple[Blobs, Pass], None, None]:
    """The input blobs of these batches, each with the randomness that belongs to it."""
    on_gpu = device.type == "cuda"
    generator = torch.Generator(device)
    constant = {
        top: torch.zeros(shape, device=device)
        for layer in net.graph.sources
        if layer.type == "Input"
        for top, shape in zip(layer.tops, layer.outputs)
    }

    def prepare(number: int) -> tuple[int, list[list[Tensor]]]:
        arrays = ((b.pixels, b.labels, b.mean) for b in net.batches(number, seed))
        tensors = [[torch.from_numpy(array) for array in batch] for batch in arrays]
        if on_gpu:
            torch.cuda.set_device(device)  # or this thread would claim memory on GPU 0
            tensors = [[tensor.pin_memory() for tensor in batch] for batch in tensors]
        return number, tensors

    with closing(ahead(prepare, numbers, min(8, cores()) if on_gpu else 1)) as prepared:
        for number, batches in prepared:
            blobs = dict(constant)
            for (layer, source), batch in zip(net.feeds, batches):
                pixels, labels, mean = (t.to(device, non_blocking=True) for t in batch)
                blobs.update(
                    zip(layer.tops, (_centred(pixels, mean, source.scale), labels.float()))
                )
            generator.manual_seed(
                int(np.random.SeedSequence([seed, 2, number]).generate_state(1)[0])
            )
            # Caffe keeps the first device's BatchNorm statistics.
            yield blobs, Pass(generator, gathers_statistics=number % replicas == 0)


def _centred(pixels: Tensor, mean: Tensor, scale: float) -> Tensor:
    values = torch.empty(pixels.shape, device=pixels.device)
    # Along whole rows, because a loop over three channels does not vectorise.
    means = mean.expand(-1, -1, *pixels.shape[2:]).flatten(2).expand(len(pixels), -1, -1)
    # On the CPU, a few images at a time, so that the later passes find them in the cache.
    few = max(1, _CPU_PIECE * torch.get_num_threads() // pixels[0].numel())
    wholes = (values.flatten(2), pixels.flatten(2), means)
    for out, given, centre in zip(*(t.split(len(t) if t.is_cuda else few) for t in wholes)):
        out.copy_(given).sub_(centre)
        if scale != 1:
            out.mul_(scale)
    return values.permute(0, 3, 1, 2)
