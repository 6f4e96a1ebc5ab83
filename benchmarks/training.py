"""`train` beside `caffe train` and a hand-written PyTorch loop, and the feed beside Pillow."""

import re
from collections.abc import Iterator
from itertools import product

import numpy as np

from placesvgg_caffe import read_weights
from placesvgg_caffe.formats.prototxt import parse, render
from placesvgg_caffe.net import messages
from placesvgg_caffe.net.text import read_net

from .bench import CAFFE, ROOT, Bench, Row, agreement, beside

_BATCH = 16
_BOUNDS = {"fp32": 1e-2, "bf16": 0.3}


def full_size_solver(
    bench: Bench, suffix: str, batch: int, steps: int, exact: bool = False, **more: int
) -> str:
    """The committed VGG-16 with another batch and length. `exact` takes out all randomness."""
    net = read_net(ROOT / f"models/vgg16/train_val{suffix}.prototxt")
    data = net.layer[0]
    data.data_param.source = str(bench.database(10_000 if bench.use_gpu else 1000))
    data.data_param.batch_size = batch
    for layer in net.layer if exact else ():
        layer.phase = "TEST"
        data.transform_param.mirror = False
    solver = parse(ROOT / "solvers/vgg16_bvlc.prototxt", messages.Solver())
    for field in ("net", "test_iter", "test_interval", "snapshot"):
        solver.ClearField(field)
    settings = {"max_iter": steps, "iter_size": 1, "display": 1, "base_lr": 1e-6} | more
    solver.MergeFrom(
        messages.Solver(
            net_param=net, snapshot_after_train=exact, snapshot_prefix="bench", **settings
        )
    )
    (bench.folder / "solver.prototxt").write_text(render(solver))
    return "solver.prototxt"


def _rate(log: str, batch: int, skip: int = 2) -> float:
    """Images per second by a Caffe log's own clock, after the first iterations."""
    rates = [float(rate) for rate in re.findall(r"\(([\d.e+-]+) iter/s", log)][skip:]
    return batch * len(rates) / sum(1 / rate for rate in rates)


def _same_step(bench: Bench, start: tuple[object, ...]) -> dict[str, str]:
    """How far one update of ours lies from Caffe's, in each precision."""
    solver = full_size_solver(bench, "_bvlc", 4, 1, exact=True, base_lr=1, display=0)

    def step() -> np.ndarray:
        before, after = (
            read_weights(bench.folder / n) for n in ("vgg16", "bench_iter_1.caffemodel")
        )
        for path in bench.folder.glob("bench_iter_*"):
            path.unlink()
        return np.concatenate([(after[name][0] - before[name][0]).ravel() for name in before])

    bench.time(CAFFE / "caffe", "train", "--solver", solver, *start)
    theirs, found = step(), {}
    for precision in bench.precisions:
        bench.ours("train", "--solver", solver, *start, "--precision", precision)
        found[precision] = agreement(step(), theirs, _BOUNDS[precision])
    return found


def train(bench: Bench) -> Iterator[Row]:
    start = tuple(bench.vgg(16)[2:])
    same = _same_step(bench, start)
    solver = full_size_solver(bench, "_bvlc", _BATCH, 2)
    log = bench.time(CAFFE / "caffe", "train", "--solver", solver, *start, tuned=True).log
    caffe = _rate(log, _BATCH, skip=1)
    solver = full_size_solver(bench, "", _BATCH, 2 + bench.sized(2))
    for precision in bench.precisions:
        log = bench.ours("train", "--solver", solver, *start, "--precision", precision).log
        ours = _rate(log, _BATCH)
        loop = float(bench.peer("train_loop", "vgg16", precision, _BATCH, bench.sized(1)).out)
        job = f"`train`, VGG-16, {precision}", f"{ours:.2f} images/s"
        yield beside(*job, f"PyTorch loop {loop:.2f}", ours / loop)
        yield beside(*job, f"`caffe train` {caffe:.2f}", ours / caffe, same[precision])


def train_on_gpu(bench: Bench) -> Iterator[Row]:
    start = bench.vgg(16)[2:]
    stock = float(bench.peer("train_loop", "vgg16", "bf16", 256, 100).out)
    for batch, flags in product((32, 256), ([], ["--compile"])):
        solver = full_size_solver(bench, "", batch, 141, iter_size=256 // batch, display=20)
        ours = _rate(bench.ours("train", "--solver", solver, *start, "--gpu", 0, *flags).log, 256)
        job = f"`{' '.join(['train', *flags])}`, VGG-16, bf16, batch_size {batch} of 256"
        yield beside(job, f"{ours:,.0f} images/s", f"PyTorch AMP {stock:,.0f}", ours / stock)


def feed(bench: Bench) -> Iterator[Row]:
    theirs, their_mean = map(float, bench.peer("pillow_feed", bench.image_list(3000)).out.split())
    for name, flags in (("raw", ()), ("JPEG", ("--encode", "jpg"))):
        timing = bench.script("our_feed", bench.database(3000, *flags))
        ours, our_mean = map(float, timing.out.split())
        yield beside(
            f"Training feed from {name} records, one core",
            f"{ours:,.0f} images/s",
            f"Pillow {theirs:,.0f}",
            ours / theirs,
            agreement(our_mean, their_mean, 0.02),
        )
