"""Timing commands, and the inputs that the jobs share."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

from placesvgg_caffe import write_weights
from placesvgg_caffe.data.images import encode, read_image, resize
from placesvgg_caffe.data.sources import read_images
from placesvgg_caffe.data.synthetic import draw_scenes
from placesvgg_caffe.engines.torch.fast import kernels
from placesvgg_caffe.formats.prototxt import render
from placesvgg_caffe.formats.schema import Message
from placesvgg_caffe.formats.weights import Weights
from placesvgg_caffe.net.building import build_graph
from placesvgg_caffe.net.graph import Graph
from placesvgg_caffe.net.text import read_net

ROOT = Path(__file__).resolve().parent.parent
CAFFE = ROOT / ".caffe" / "bin"
PLACESVGG = (sys.executable, "-m", "placesvgg_caffe")
# Peers get a malloc that keeps freed memory, as our program does, and huge pages.
_TUNED = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**33),
    "THP_MEM_ALLOC_ENABLE": "1",
}
# A small parent, because a child's peak memory starts from its parent's.
_STOPWATCH = """import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", time.perf_counter() - start, usage.ru_maxrss)
sys.exit(bool(status))"""
_SLOW_MACHINE = 70  # GFLOPS, for which the jobs' sizes are given

Row = tuple[str, ...]


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    out: str
    log: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


class Bench:
    def __init__(self, folder: Path, data: Path | None, deploys: Sequence[Path]) -> None:
        self.folder, self._data = folder, data and data.resolve()
        self.deploys = [path.resolve() for path in deploys]
        self.precisions = ["fp32", "bf16"] if kernels.has_bfloat16() else ["fp32"]
        self.use_gpu = False
        self._gflops = _gflops()
        self.export = cache(partial(self.ours, "export"))  # peers read what a job times

    @property
    def processor(self) -> str:
        gpu = [f"beside an {torch.cuda.get_device_name()}"] if self.use_gpu else []
        bfloat16 = "with bfloat16" if "bf16" in self.precisions else "no bfloat16"
        vectors = torch.backends.cpu.get_cpu_capability()
        return ", ".join([vectors, bfloat16, f"{self._gflops:.0f} GFLOPS", *gpu])

    @property
    def photographs_title(self) -> str:
        return f"the photographs of {self._data.name}" if self._data else "drawn scenes"

    def sized(self, count: int) -> int:
        """More on a faster machine, so that a timing is as long there."""
        return round(count * max(1, self._gflops / _SLOW_MACHINE))

    def time(self, *command: object, tuned: bool = False, repeats: int = 1) -> Timing:
        """The quickest of some runs of a command, from its start to its exit."""
        env = {k: v for k, v in os.environ.items() if not k.startswith(("OPENBLAS_", "MALLOC_"))}
        env |= {"PYTHONPATH": str(ROOT)}
        env |= (_TUNED if tuned else {}) | ({} if self.use_gpu else {"CUDA_VISIBLE_DEVICES": ""})
        timings = []
        for _ in range(repeats):
            os.sync()
            wrapped = [sys.executable, "-S", "-c", _STOPWATCH, *map(str, command)]
            done = subprocess.run(wrapped, cwd=self.folder, env=env, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(f"{command} failed:\n{done.stderr[-3000:]}")
            out, _, usage = done.stdout.rstrip().rpartition("\n")
            seconds, kilobytes = map(float, usage.split())
            timings.append(Timing(seconds, kilobytes * 1024 / 1e6, out, done.stderr))
        return min(timings, key=lambda timing: timing.seconds)

    def ours(self, *arguments: object, repeats: int = 1) -> Timing:
        return self.time(*PLACESVGG, *arguments, repeats=repeats)

    def script(self, name: str, *arguments: object, tuned: bool = False) -> Timing:
        return self.time(sys.executable, "-m", f"benchmarks.{name}", *arguments, tuned=tuned)

    def peer(self, name: str, *arguments: object) -> Timing:
        return self.script(f"peers.{name}", *arguments, tuned=True)

    @cached_property
    def _photographs(self) -> list[tuple[Path, int]]:
        if self._data is None:
            draw_scenes(self.folder / "drawn", {"train": 200}, seed=0)
            for path in (self.folder / "drawn").rglob("*.jpg"):
                path.write_bytes(encode(resize(read_image(path), (256, 256)), "jpg"))
        top = self._data or self.folder / "drawn"
        found = read_images(top / "train" if (top / "train").is_dir() else top)
        order = np.random.default_rng(0).permutation(len(found))
        return [(found.path(n), int(found.labels[n])) for n in order]

    @property
    def photograph(self) -> Path:
        return self._photographs[0][0]

    def image_list(self, count: int) -> Path:
        path = self.folder / f"list{count}.txt"
        path.write_text("".join(f"{p} {n}\n" for p, n in islice(cycle(self._photographs), count)))
        return path

    def database(self, count: int, *flags: object) -> Path:
        path = self.folder / "_".join(["db", str(count), *map(str, flags)])
        if not path.exists():
            self.ours("pack", self.image_list(count), path, *flags)
        return path

    def model_of(self, name: str, net: Message) -> list[object]:
        """The flags for a net with random weights, whose file has this name."""
        deploy = self.folder / f"{name}_files/deploy.prototxt"
        deploy.parent.mkdir(exist_ok=True)
        deploy.write_text(render(net))
        shutil.copy(ROOT / "models/vgg16/deploy.json", deploy.parent)  # for its mean and size
        write_weights(self.folder / name, random_weights(build_graph(net, name)))
        return ["--model", deploy, "--weights", name]

    def vgg(self, depth: int) -> list[object]:
        """Likewise for a full-size VGG, whose weights the peers find as vggNN.npz."""
        deploy, name = ROOT / f"models/vgg{depth}/deploy.prototxt", f"vgg{depth}"
        if not (self.folder / name).exists():
            blobs = random_weights(build_graph(read_net(deploy), ""))
            write_weights(self.folder / name, blobs)
            arrays = {f"{k}.{n}": v[n] for k, v in blobs.items() for n in (0, 1)}
            np.savez(self.folder / name, **arrays)
        return ["--model", deploy, "--weights", name]

    def small_solver(self, name: str, database: Path, iterations: int) -> Path:
        """Of the small VGG-11, in a folder of this name."""
        data = ("--train-db", database, "--val-db", database, "--val-images", 64)
        recipe = ("--preset", "small", "--depth", 11, "--stretch", iterations / 4500)
        self.ours("generate", *recipe, *data, "--out", name)
        return self.folder / name / "solvers/vgg11.prototxt"


def _gflops() -> float:
    square, times = torch.ones(2000, 2000), []
    for _ in range(5):
        start = time.perf_counter()
        kernels.linear(square, square, None, relu=False)
        times.append(time.perf_counter() - start)
    return 2 * len(square) ** 3 / 1e9 / min(times)


def random_weights(graph: Graph) -> Weights:
    """Weights under which a photograph's signal keeps its size."""
    rng, weights = np.random.default_rng(0), {}
    for layer in graph.learned:
        blobs = [rng.standard_normal(param.shape, np.float32) for param in layer.params]
        if not layer.traits.multiplies:
            blobs = [
                np.full_like(blob, 1 if layer.params[0].is_statistic else 0.5) for blob in blobs
            ]
        else:
            blobs[0] *= np.sqrt(2 / blobs[0][0].size) / (1 if weights else 100)
            blobs[1:] = [bias / 100 for bias in blobs[1:]]
        weights[layer.name] = blobs
    return weights


def beside(job: str, ours: str, peer: str, ratio: float, difference: str = "") -> Row:
    return job, ours, peer, f"{ratio:.2f}x", difference


def agreement(ours: object, theirs: object, bound: float) -> str:
    """The relative difference of two answers. No time is reported for answers that disagree."""
    difference = float(np.linalg.norm(np.subtract(ours, theirs)) / np.linalg.norm(np.array(theirs)))
    if not difference <= bound:
        raise SystemExit(f"the answers differ by {difference:.1e}, more than {bound:.0e}")
    return f"{difference:.0e}"
