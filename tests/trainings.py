"""Holding a training of the workshop's net to real Caffe's."""

import re
from functools import cache
from pathlib import Path

from helpers import CAFFE, run, write_solver
from recorded import assert_as_in_caffe

from placesvgg_caffe import read_weights
from placesvgg_caffe.formats.solverstate import read_state

FP32 = ("--precision", "fp32")
TIED = """param { name: "tied" }
    inner_product_param { num_output: 16 weight_filler { type: "xavier" } }"""


def figures(log):
    """Every loss, rate and output that a log states, in order."""
    found = re.findall(
        r"\] +(Iteration \d+|T\w+ net output #\d+:)(?: \(.*\))?,? (\S+) = (\S+)", log
    )
    return [entry[:2] for entry in found], [float(entry[2]) for entry in found]


def outcome(stem, log):
    weights = read_weights(f"{stem}.caffemodel")
    arrays = {f"{name} {n}": blob for name in weights for n, blob in enumerate(weights[name])}
    history = read_state(Path(f"{stem}.solverstate")).history
    arrays |= {f"history {n}": blob for n, blob in enumerate(history)}
    logged = {f"{n} {label}": value for n, (label, value) in enumerate(zip(*figures(log)))}
    assert logged
    return arrays, logged


def assert_same_training(cli, title, **settings):
    cli("train", "--solver", write_solver("zero", max_iter=0, random_seed=1))
    start = ["-weights", "zero_iter_0.caffemodel"]
    log = cli("train", "-solver", write_solver("ours", **settings), *start, *FP32)
    arrays, logged = outcome("ours_iter_12", log)

    @cache
    def theirs():
        log = run(CAFFE / "caffe", "train", "-solver", write_solver("caffe", **settings), *start)
        return outcome("caffe_iter_12", log)

    assert_as_in_caffe(f"training {title}", arrays, lambda: theirs()[0], atol=2e-6, rtol=2e-6)
    assert_as_in_caffe(f"log {title}", logged, lambda: theirs()[1], rtol=1e-4, atol=1e-6)
