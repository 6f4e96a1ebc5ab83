"""How time and memory grow with the input. Each row has a size, and ten times that size."""

import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from placesvgg_caffe import write_weights
from placesvgg_caffe.data.images import encode, read_image, to_datum
from placesvgg_caffe.data.synthetic import draw_scenes
from placesvgg_caffe.formats.database import record_key, write_records

from .bench import PLACESVGG, Bench, Row, Timing

_TINY_NET = """net_param {
  layer { name: "data" type: "Data" top: "data" top: "label"
    data_param { source: "%s" backend: LMDB batch_size: 32 } }
  layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    inner_product_param { num_output: 205 weight_filler { type: "xavier" } } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" } }
lr_policy: "fixed" max_iter: 1 snapshot_after_train: false"""
_FC6_NET = """input: "data" input_dim: [1, 3, 16, 16]
layer { name: "fc6" type: "InnerProduct" bottom: "data" top: "fc6"
  inner_product_param { num_output: 4096 } }
layer { name: "relu6" type: "ReLU" bottom: "fc6" top: "fc6" }"""
_COPIED_FILES = """import sys, pathlib
from placesvgg_caffe.data.copies import copied_files
from placesvgg_caffe.data.lists import read_list
train, test = (read_list(pathlib.Path(name), pathlib.Path()) for name in sys.argv[1:])
assert len(copied_files(train, test)) == 1"""
_COPIED_RECORDS = """import sys, pathlib
from placesvgg_caffe.data.copies import copied_records
from placesvgg_caffe.data.records import Records
assert copied_records(*(Records(pathlib.Path(name)) for name in sys.argv[1:]))"""
_MODULE = """import sys, torch
from placesvgg_caffe import load_model
module = load_model(*sys.argv[1:3]).module()
for _ in range(int(sys.argv[3]) // 50):
    module(torch.rand(50, 3, 64, 64)).sum().backward()"""


def _tenfold(job: str, size: int, run: Callable[[int], Timing]) -> Row:
    small, large = run(size), run(10 * size)
    return job.format(f"{size:,}"), str(small), str(large), f"{large.seconds / small.seconds:.1f}"


def _small_model(bench: Bench) -> list[object]:
    folder = bench.folder / "small"
    if not folder.exists():
        solver = bench.small_solver("small", bench.database(1000, "--size", 72), 10)
        bench.ours("train", "--solver", solver)
    weights = next(folder.rglob("*_iter_10.caffemodel"))
    return ["--model", folder / "models/vgg11/deploy.prototxt", "--weights", weights]


def images(bench: Bench) -> Iterator[Row]:
    def pack(count: int) -> Timing:
        return bench.ours("pack", bench.image_list(count), f"grown{count}", "--size", 72)

    def train(count: int) -> Timing:
        solver = bench.small_solver(f"epoch{count}", bench.folder / f"grown{count}", count // 64)
        return bench.ours("train", "--solver", solver)

    def evaluate(count: int) -> Timing:
        return bench.ours("evaluate", *model, "--data", f"grown{count}")

    def module(count: int) -> Timing:
        return bench.time(sys.executable, "-c", _MODULE, *model[1::2], count)

    model = _small_model(bench)
    yield _tenfold("`pack`, {} images, for the small preset", 1000, pack)
    yield _tenfold("`train`, the small VGG-11, once over {} images", 1000, train)
    yield _tenfold("`evaluate`, the small VGG-11, {} images", 1000, evaluate)
    yield _tenfold("Its `.module()`, forwards and backwards, {} images", 500, module)


def photographs(bench: Bench) -> Iterator[Row]:
    grain = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1))
    image = cv2.resize(read_image(bench.photograph), (4000, 3000)) + grain
    photograph = bench.folder / "phone.jpg"
    photograph.write_bytes(encode(image.clip(0, 255).astype(np.uint8), "jpg"))

    def predict(count: int) -> Timing:
        folder = bench.folder / f"phone{count}"
        folder.mkdir()
        for number in range(count):
            (folder / f"{number}.jpg").hardlink_to(photograph)
        return bench.ours("predict", *_small_model(bench), folder, "--csv", f"{folder}.csv")

    yield _tenfold("`predict`, the small VGG-11, {} photographs of 12 megapixels", 50, predict)


def _long_list(bench: Bench, count: int) -> Path:
    """Of 10,000 different files, each of which many folders show."""
    top, rng = bench.folder / "long", np.random.default_rng(0)
    if not top.exists():
        (top / "0").mkdir(parents=True)
        for number in range(10_000):
            (top / f"0/gsun_{number:032x}.jpg").write_bytes(rng.bytes(rng.integers(100, 4000)))
        for number in range(1, 250):
            (top / str(number)).symlink_to("0")
    path = bench.folder / f"long{count}.txt"
    lines = (f"long/{n // 10_000}/gsun_{n % 10_000:032x}.jpg {n % 205}\n" for n in range(count))
    path.write_text("".join(lines))
    return path


def _long_database(bench: Bench, count: int) -> Path:
    path, rng = bench.folder / f"long{count}_db", np.random.default_rng(0)
    if not path.exists():
        path.mkdir()
        pictures = rng.integers(0, 256, (205, 8, 8, 3), np.uint8)
        values = [to_datum(picture, n).SerializeToString() for n, picture in enumerate(pictures)]
        records = ((record_key(n, "x" * 45), values[n % 205]) for n in range(count))
        write_records(path / "data.mdb", records)
    return path


def lists(bench: Bench) -> Iterator[Row]:
    def check(count: int) -> Timing:
        # The last file is missing, so pack checks the whole list and then stops.
        with (path := _long_list(bench, count)).open("a") as file:
            file.write("long/missing.jpg 0\n")
        command = '"$@" 2>&1 | grep "1 of the"'
        return bench.time("/bin/sh", "-c", command, "sh", *PLACESVGG, "pack", path, "none")

    def train(count: int) -> Timing:
        (bench.folder / "long.prototxt").write_text(_TINY_NET % _long_database(bench, count))
        return bench.ours("train", "--solver", "long.prototxt")

    yield _tenfold("Reading and checking a list of {} lines", 250_000, check)
    yield _tenfold("`train`, one iteration on {} records", 250_000, train)


def copies(bench: Bench) -> Iterator[Row]:
    def files(count: int) -> Timing:
        # As in real sets, most files have the size of some held-out one.
        lines = [f"long/0/gsun_{0:032x}.jpg 0\n"]
        train, rng = _long_list(bench, count), np.random.default_rng(1)
        for size in range(100, 4000):
            (bench.folder / f"long/held{size}.jpg").write_bytes(rng.bytes(size))
            lines.append(f"long/held{size}.jpg 0\n")
        (bench.folder / "held.txt").write_text("".join(lines))
        return bench.time(sys.executable, "-c", _COPIED_FILES, train, "held.txt")

    def records(count: int) -> Timing:
        pair = (_long_database(bench, count), _long_database(bench, 1000))
        return bench.time(sys.executable, "-c", _COPIED_RECORDS, *pair)

    yield _tenfold("Looking for copies among {} files", 250_000, files)
    yield _tenfold("Looking for copies among {} records", 250_000, records)


def transfer(bench: Bench) -> Iterator[Row]:
    """On features like fc6's, of 67 classes that are hard to tell apart."""
    folder, rng = bench.folder, np.random.default_rng(0)
    fading, mixing = np.arange(1, 769) ** -0.5, rng.normal(size=(768, 768))
    (folder / "fc6.prototxt").write_text(_FC6_NET)
    write_weights(folder / "fc6", {"fc6": [rng.normal(size=(4096, 768)), np.full(4096, -500)]})
    model = ("--model", "fc6.prototxt", "--weights", "fc6", "--mean", 128, "--views", 1)

    def fit(each: int) -> Timing:
        for label in range(67):
            centre = rng.normal(size=768)
            for split in ("train", "test"):
                (place := folder / f"set{each}/{split}/{label}").mkdir(parents=True)
                pixels = 128 + 6 * ((centre + 2.5 * rng.normal(size=(each, 768))) * fading) @ mixing
                for number, image in enumerate(pixels.clip(0, 255).astype(np.uint8)):
                    (place / f"{number}.png").write_bytes(encode(image.reshape(16, 16, 3), "png"))
        data = ("--data", f"set{each}", "--out", f"kept{each}")
        return bench.ours("transfer", "--no-cache", *model, *data)

    yield _tenfold("`transfer --out`, 4,096 features, 67 classes of {} images", 8, fit)


def runs(bench: Bench) -> Iterator[Row]:
    draw_scenes(bench.folder / "scenes", {"train": 20, "val": 100}, seed=0)
    recipe = ("--preset", "small", "--depth", 11, "--stretch", 0.01)
    bench.ours("reproduce", *recipe, "--data", "scenes", "--out", "run0")

    def compare(count: int) -> Timing:
        names = [f"run{number}" for number in range(count)]
        for name in names[1:]:
            shutil.copytree(bench.folder / "run0", bench.folder / name, dirs_exist_ok=True)
        return bench.ours("compare", *names)

    yield _tenfold("`compare`, {} runs", 3, compare)
