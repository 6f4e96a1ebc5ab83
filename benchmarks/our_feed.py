"""The training feed alone, on one core: prints images per second and the crops' mean magnitude."""

import os
import sys
import time
from pathlib import Path

from placesvgg_caffe.cli import process

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
process.configure()

import torch  # noqa: E402

from placesvgg_caffe.data.fed_net import open_net  # noqa: E402
from placesvgg_caffe.engines.torch.devices import Device  # noqa: E402
from placesvgg_caffe.engines.torch.inputs import feed  # noqa: E402
from placesvgg_caffe.net.solver import read_solver  # noqa: E402

torch.set_num_threads(1)
root = Path(__file__).resolve().parent.parent
source = read_solver(root / "solvers/vgg16.prototxt", root).train
source.written.layer[0].data_param.source = sys.argv[1]
net = open_net(source, Path())
batches = len(net.feeds[0][1].source) // 32
size = sum(blobs["data"].abs().mean() for blobs in feed(net, range(batches), 0, Device()))
start = time.perf_counter()
for _ in feed(net, range(2 * batches), 0, Device()):
    pass
print(64 * batches / (time.perf_counter() - start), float(size) / batches)
