"""`evaluate` on a database, beside the net alone in OpenVINO, ONNX Runtime and tuned PyTorch."""

from collections.abc import Iterator, Sequence
from math import ceil

import numpy as np

from placesvgg_caffe.net.text import read_net

from .bench import Bench, Row, agreement, beside
from .nets import NETS

_BOUNDS = {"fp32": 1e-4, "bf16": 5e-2}
_SECONDS = 3  # that the peer would take for the crops of one timed pass
_WHOLE_BATCHES = 80  # crops


def score(bench: Bench) -> Iterator[Row]:
    if bench.deploys:
        nets = {path.stem: read_net(path) for path in bench.deploys}
    else:
        nets = {name: make() for name, make in NETS.items()}
    for name, net in nets.items():
        yield from _compare(bench, name, bench.model_of(name, net), "fp32", ["OpenVINO"])
    for precision in () if bench.deploys else bench.precisions:
        runtimes = ["OpenVINO", "PyTorch", "PyTorch-frozen"]
        runtimes += ["ONNX-Runtime"] * (precision == "fp32")  # it has no bfloat16 convolution
        yield from _compare(bench, "VGG-16", bench.vgg(16), precision, runtimes)


def score_on_gpu(bench: Bench) -> Iterator[Row]:
    yield from _compare(bench, "VGG-16", bench.vgg(16), "bf16", ["PyTorch-AMP"])


def _compare(
    bench: Bench, name: str, model: Sequence[object], precision: str, runtimes: Sequence[str]
) -> Iterator[Row]:
    _, deploy, _, weights = model
    bench.export(*model, "--out", f"{weights}.onnx")
    first = bench.photograph
    rates = {
        runtime: float(bench.peer("score", runtime, weights, precision, first, runtime).out)
        for runtime in runtimes
    }
    best = max(rates, key=rates.__getitem__)
    their_scores = np.load(bench.folder / f"{best}.npy")
    for views in (1, 10):
        crops = _WHOLE_BATCHES * ceil(_SECONDS * rates[best] / _WHOLE_BATCHES)
        database = bench.database(crops // views)
        timed = bench.script("our_scoring", deploy, weights, precision, views, database, first)
        ours = crops / float(timed.out)
        scores = np.load(bench.folder / "ours.npy")
        yield beside(
            f"{name}, {'ten views' if views > 1 else 'one view'}, {precision}",
            f"{ours:,.1f} crops/s",
            f"{best} {rates[best]:,.1f}",
            ours / rates[best],
            agreement(scores, their_scores[:views].mean(0), _BOUNDS[precision]),
        )
