"""One view of any deploy net, warm: our images/s, tuned PyTorch's, and their difference.

PyTorch gets the same graph with BatchNorm folded, channels-last, eager or frozen by its JIT.
"""

import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from placesvgg_caffe.data.preparation import Preparation
from placesvgg_caffe.data.views import View
from placesvgg_caffe.engines.torch.devices import Device
from placesvgg_caffe.engines.torch.export import Standalone
from placesvgg_caffe.engines.torch.scorer import TorchScorer
from placesvgg_caffe.net.building import build_graph
from placesvgg_caffe.net.scores import find_scores
from placesvgg_caffe.net.text import read_net

from .bench import agreement, random_weights

warnings.simplefilter("ignore")
torch.set_grad_enabled(False)
graph = build_graph(read_net(Path(sys.argv[1])), "net")
weights, output = random_weights(graph), graph.layers[-1].tops[0]
_, _, *crop = graph.sources[0].outputs[0]
count = 32 if crop[0] > 100 else 128
images = np.random.default_rng(0).integers(0, 256, (count, *crop, 3), np.uint8)


def rate(job: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 1:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return count / min(times)


as_they_are = Preparation(np.zeros((1, 1, 3)), 1, tuple(crop), tuple(crop), 3)
scorer = TorchScorer(graph, weights, as_they_are, output, Device(), torch.float32)
eager = Standalone(graph, weights, find_scores(graph), np.zeros(3, np.float32), 1)
eager.to(memory_format=torch.channels_last)
rgb = torch.from_numpy(images[..., ::-1].copy())
frozen = torch.jit.optimize_for_inference(torch.jit.trace(eager, rgb[:2], check_trace=False))
ours = torch.from_numpy(scorer.start(images, [View(0, 0)])()[:, 0])
ours = ours if find_scores(graph).divisor else ours.softmax(1)
print(
    rate(lambda: scorer.start(images, [View(0, 0)])()),
    max(
        rate(lambda net=net, size=size: [net(part) for part in rgb.split(size)])
        for net in (eager, frozen)
        for size in (count // 4, count)
    ),
    agreement(ours.numpy(), eager(rgb).numpy(), 1e-3),
)
