"""Prints the seconds that `evaluate` takes when warm, and writes one photograph's scores.

our_scoring DEPLOY WEIGHTS PRECISION VIEWS DATABASE PHOTOGRAPH
"""

import sys
import time
from math import ceil

from placesvgg_caffe.cli import process

process.configure()

import numpy as np  # noqa: E402

from placesvgg_caffe import evaluate, load_model  # noqa: E402

deploy, weights, precision, views, database, photograph = sys.argv[1:]
model = load_model(deploy, weights, precision=precision)
# Several copies, because very few crops take another path.
np.save("ours.npy", model.probabilities([photograph] * ceil(8 / int(views)), int(views))[0])
times: list[float] = []
while len(times) < 2 or sum(times) < 8:
    start = time.perf_counter()
    evaluate(model, database, views=int(views))
    times.append(time.perf_counter() - start)
print(min(times))
