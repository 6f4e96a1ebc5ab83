"""How time and memory grow, and the commands that have no peer."""

import os
import shutil

import numpy as np

from placesvgg_caffe import write_weights
from placesvgg_caffe.data.images import encode, to_datum
from placesvgg_caffe.formats.database import record_key, write_records

from .bench import PLACESVGG, Bench, Timing, row

_LONG = 2_500_000
_TINY_NET = """net_param {
  layer { name: "data" type: "Data" top: "data" top: "label"
    data_param { source: "long_db" backend: LMDB batch_size: 32 } }
  layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    inner_product_param { num_output: 205 weight_filler { type: "xavier" } } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" } }
lr_policy: "fixed" max_iter: 1 snapshot_prefix: "long" """
_FC6_NET = """input: "data" input_dim: [1, 3, 16, 16]
layer { name: "fc6" type: "InnerProduct" bottom: "data" top: "fc6"
  inner_product_param { num_output: 4096 } }
layer { name: "relu6" type: "ReLU" bottom: "fc6" top: "fc6" }"""


def _cost(timing: Timing) -> str:
    return f"{timing.seconds:.1f} s, {timing.megabytes:,.0f} MB"


def growth(bench: Bench) -> None:
    costs: dict[str, list[str]] = {"pack": [], "train": [], "evaluate": []}
    for count in (5000, 50_000):
        db, out = f"grow{count}", f"small{count}"
        costs["pack"].append(_cost(bench.ours("pack", bench.image_list(count), db, "--size", 72)))
        epoch = (
            "--stretch",
            count / 64 / 4500,
            "--train-db",
            db,
            "--val-db",
            db,
            "--val-images",
            64,
        )
        bench.ours("generate", "--preset", "small", "--depth", 11, "--out", out, *epoch)
        costs["train"].append(
            _cost(bench.ours("train", "--solver", f"{out}/solvers/vgg11.prototxt"))
        )
        weights = max((bench.folder / out).rglob("*.caffemodel"), key=os.path.getmtime)
        model = ("--model", f"{out}/models/vgg11/deploy.prototxt", "--weights", weights)
        costs["evaluate"].append(_cost(bench.ours("evaluate", *model, "--data", db)))
    for command, (small, large) in costs.items():
        row(f"`{command}`, small preset, 5,000 then 50,000 images", f"{small}; {large}")


def long_inputs(bench: Bench) -> None:
    folder, rng = bench.folder, np.random.default_rng(0)
    # Every file but the last is there, so pack checks the whole list and then stops.
    (folder / "long/0").mkdir(parents=True)
    for number in range(10_000):
        (folder / f"long/0/gsun_{number:032x}.jpg").touch()
    for number in range(1, 250):
        (folder / f"long/{number}").symlink_to("0")
    lines = (f"long/{n % 250}/gsun_{n // 250:032x}.jpg {n % 205}\n" for n in range(_LONG + 1))
    (folder / "long.txt").write_text("".join(lines))
    checked = bench.time(
        "/bin/sh", "-c", '"$0" pack long.txt none 2>&1 | grep "1 of the"', PLACESVGG
    )
    row("Reading and checking a list of 2.5 million lines", _cost(checked))

    (folder / "long_db").mkdir()
    records = [
        to_datum(rng.integers(0, 256, (8, 8, 3), np.uint8), n).SerializeToString()
        for n in range(205)
    ]
    write_records(
        folder / "long_db/data.mdb",
        ((record_key(n, "x" * 45), records[n % 205]) for n in range(_LONG)),
    )
    (folder / "long.prototxt").write_text(_TINY_NET)
    row(
        "`train`, one iteration on 2.5 million records",
        _cost(bench.ours("train", "--solver", "long.prototxt")),
    )

    fading = np.arange(1, 769) ** -0.5
    mixing = rng.normal(size=(768, 768))
    for label in range(397):
        centre = rng.normal(size=768)
        for split in ("train", "test"):
            (folder / f"sun/{split}/{label}").mkdir(parents=True)
            images = 128 + 6 * ((centre + 2.5 * rng.normal(size=(50, 768))) * fading) @ mixing
            for number, image in enumerate(images.clip(0, 255).astype(np.uint8)):
                (folder / f"sun/{split}/{label}/{number}.png").write_bytes(
                    encode(image.reshape(16, 16, 3), "png")
                )
    (folder / "fc6.prototxt").write_text(_FC6_NET)
    write_weights(folder / "fc6", {"fc6": [rng.normal(size=(4096, 768)), np.full(4096, -500)]})
    timing = bench.ours(
        "transfer",
        "--no-cache",
        "--model",
        "fc6.prototxt",
        "--weights",
        "fc6",
        "--mean",
        128,
        "--views",
        1,
        "--data",
        "sun",
    )
    row("`transfer`, 19,850 x 4,096, 397 classes, choosing C", _cost(timing))
    shutil.rmtree(folder / "sun")


def other_commands(bench: Bench) -> None:
    model, photo = bench.model(16), bench.image_list(1).read_text().rpartition(" ")[0]
    size = (bench.folder / "vgg16").stat().st_size / 1e6
    row(
        f"`predict`, VGG-16 ({size:.0f} MB), one photograph",
        _cost(bench.ours("predict", *model, photo)),
    )
    row(
        "The same with `--heatmap`",
        _cost(bench.ours("predict", *model, photo, "--heatmap", "maps")),
    )
    for name in ("vgg16.onnx", "vgg16.pt2"):
        row(f"`export` to {name}", _cost(bench.ours("export", *model, "--out", f"exported_{name}")))
    db = bench.database(1000)
    bench.ours("generate", "--out", "full", "--train-db", db, "--val-db", db)
    row(
        "`check`, VGG-16 with weights",
        _cost(bench.ours("check", "--solver", "full/solvers/vgg16.prototxt", *model[2:])),
    )
    row("`demo`", _cost(bench.ours("demo", "--out", "demo")))
    row("`report` on the demo", _cost(bench.ours("report", "demo")))
