"""The time and the memory of the commands that have no peer."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from placesvgg_caffe.runtime.parallel import cores

from .bench import Bench, Row
from .training import full_size_solver


def start_up(bench: Bench) -> Iterator[Row]:
    # In a folder of their own, or later jobs' solvers would find these nets beside theirs.
    for command, *flags in (["--help"], ["generate", "--out", "generated"]):
        yield f"`{command}`", f"{bench.ours(command, *flags, repeats=5).seconds:.2f} s"
    predict = ("predict", *bench.vgg(16), bench.photograph)
    importing = bench.time(sys.executable, "-c", "import torch", repeats=3).seconds
    one = bench.ours(*predict, "--views", 1, repeats=3)
    yield (
        "`predict`, VGG-16 (540 MB), one view of one photograph",
        f"{one}; {one.seconds / importing:.2f} times as long as `import torch`",
    )
    yield "The same with ten views", str(bench.ours(*predict))
    yield "The same with `--heatmap`", str(bench.ours(*predict, "--heatmap", "maps"))


def commands(bench: Bench) -> Iterator[Row]:
    model = bench.vgg(16)
    for kind in ("onnx", "pt2"):
        timing = bench.export(*model, "--out", f"vgg16.{kind}")
        yield f"`export`, VGG-16, as .{kind}", str(timing)
    solver = full_size_solver(bench, "", batch=32, steps=3, display=0)
    yield "`check`, VGG-16 with weights", str(bench.ours("check", "--solver", solver, *model[2:]))
    training = bench.ours("train", "--solver", solver, *model[2:], "--precision", "fp32")
    yield "`train`, VGG-16, fp32, three batches of 32", str(training)


def feed_threads(bench: Bench) -> Iterator[Row]:
    database, counts = bench.database(3000, "--encode", "jpg"), sorted({1, cores(), 8})
    rates = [float(bench.script("our_reading", database, count).out) for count in counts]
    yield (
        f"A GPU's feed from JPEG records, on {', '.join(map(str, counts))} threads",
        f"{'; '.join(f'{rate:,.0f}' for rate in rates)} images/s",
    )


def shared_machine(bench: Bench) -> Iterator[Row]:
    def train(name: str) -> float:
        solver = bench.small_solver(name, bench.database(3000, "--size", 72), bench.sized(150))
        return bench.ours("train", "--solver", solver).seconds

    alone = train("alone")
    with ThreadPoolExecutor(2) as pool:
        together = max(pool.map(train, ("first", "second")))
    yield (
        "`train`, the small VGG-11: alone, and two at once",
        f"{alone:.1f} s; {together:.1f} s, which is {together / alone:.2f} times as long",
    )
