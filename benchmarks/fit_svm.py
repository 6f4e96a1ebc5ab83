"""Fits svm.npz with ours, LinearSVC's primal, or its dual at a tolerance: time and objective.

fit_svm ours|primal|TOLERANCE SECONDS_ALLOWED
"""

import os
import sys
import threading
import time

import numpy as np
from sklearn.svm import LinearSVC

from placesvgg_caffe import LinearSVM


def give_up() -> None:
    print("inf inf", flush=True)
    os._exit(0)


name, data = sys.argv[1], np.load("svm.npz")
x, y = data["x"], data["y"]
named = {"ours": LinearSVM(), "primal": LinearSVC(dual=False)}
svm = named[name] if name in named else LinearSVC(dual=True, tol=float(name))
timer = threading.Timer(float(sys.argv[2]), give_up)
timer.start()
start = time.perf_counter()
svm.fit(x, y)
seconds = time.perf_counter() - start
timer.cancel()
slack = np.maximum(0, 1 - np.where(y[:, None] == svm.classes_, 1, -1) * svm.decision_function(x))
print(seconds, ((svm.coef_**2).sum() + (svm.intercept_**2).sum()) / 2 + (slack**2).sum())
