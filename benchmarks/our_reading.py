"""The part of a GPU's feed that the host does: our_reading DATABASE THREADS -> images/s."""

import sys
import time
from pathlib import Path

from placesvgg_caffe.cli import process

process.configure()

from placesvgg_caffe.data.fed_net import open_net  # noqa: E402
from placesvgg_caffe.net.solver import read_solver  # noqa: E402
from placesvgg_caffe.runtime.parallel import ahead  # noqa: E402

root = Path(__file__).resolve().parent.parent
source = read_solver(root / "solvers/vgg16.prototxt", root).train
source.written.layer[0].data_param.source = sys.argv[1]
_, feed = open_net(source, Path()).feeds[0]
numbers = range(len(feed.source) // feed.batch_size)
start = time.perf_counter()
for _ in ahead(lambda number: feed.batch(number, 0, whole=True), numbers, int(sys.argv[2])):
    pass
print(len(numbers) * feed.batch_size / (time.perf_counter() - start))
