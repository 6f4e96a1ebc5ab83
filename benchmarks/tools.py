"""Packing, the SVM and transplanting."""

import shutil
from collections.abc import Iterator

import numpy as np

from placesvgg_caffe import read_weights
from placesvgg_caffe.formats.mean import read_mean
from placesvgg_caffe.vgg.recipe import TRANSPLANTED

from .bench import CAFFE, ROOT, Bench, Row, agreement, beside


def pack(bench: Bench) -> Iterator[Row]:
    images, folder = bench.image_list(10_000), bench.folder
    ours, theirs = [], []
    for _ in range(bench.sized(2)):
        ours.append(bench.ours("pack", images, "ours_db").seconds)
        convert = (
            CAFFE / "convert_imageset",
            "-shuffle",
            "-resize_height=256",
            "-resize_width=256",
        )
        steps = (
            (*convert, "", images, "their_db"),
            (CAFFE / "compute_image_mean", "their_db", "mean"),
        )
        theirs.append(sum(bench.time(*step, tuned=True).seconds for step in steps))
        same = agreement(
            read_mean(folder / "ours_db/mean.binaryproto"), read_mean(folder / "mean"), 1e-3
        )
        for name in ("ours_db", "their_db"):
            shutil.rmtree(folder / name)
    yield beside(
        "`pack` with its mean, 10,000 images",
        f"{min(ours):.1f} s",
        f"Caffe's tools {min(theirs):.1f} s",
        min(theirs) / min(ours),
        same,
    )


def svm(bench: Bench) -> Iterator[Row]:
    """Features like fc6's: non-negative, sparse, of unit length and with a decaying spectrum."""
    rng = np.random.default_rng(0)
    labels = np.arange(5000) % 100
    hidden = (rng.normal(size=(100, 512))[labels] + 2 * rng.normal(size=(5000, 512))) / np.arange(
        1, 513
    ) ** 0.5
    x = hidden @ rng.normal(size=(512, 4096))
    x = np.maximum(x / x.std() + 0.5 * rng.normal(size=x.shape) - 0.5, 0).astype(np.float32)
    np.savez(bench.folder / "svm.npz", x=x / np.linalg.norm(x, axis=1, keepdims=True), y=labels)

    def fit(name: str, limit: float = 600) -> tuple[float, ...]:
        return tuple(map(float, bench.script("fit_svm", name, limit, tuned=True).out.split()))

    ours = fit("ours")
    duals = map(fit, ("1", "1e-1", "1e-2", "1e-4"))
    dual = next(found for found in duals if found[1] <= ours[1] * (1 + 1e-4))
    theirs = min(dual, fit("primal", limit=dual[0]))
    yield beside(
        "SVM, 5,000 x 4,096, 100 classes, C = 1",
        f"{ours[0]:.2f} s",
        f"LinearSVC {theirs[0]:.1f} s",
        theirs[0] / ours[0],
        agreement(ours[1], theirs[1], 1e-4),
    )


def transplant(bench: Bench) -> Iterator[Row]:
    source, target = bench.vgg(11)[3], ROOT / "models/vgg16/deploy.prototxt"
    ours = bench.ours("transplant", source, target, "ours", repeats=2)
    script = ROOT / "benchmarks/peers/transplant_pycaffe.py"
    theirs = bench.time(
        CAFFE / "python",
        script,
        bench.vgg(11)[1],
        source,
        target,
        "theirs",
        tuned=True,
        repeats=2,
    )
    both = [read_weights(bench.folder / name) for name in ("ours", "theirs")]
    same = agreement(
        *(np.concatenate([w[name][0].ravel() for name in TRANSPLANTED]) for w in both), 0
    )
    yield beside(
        "`transplant`, VGG-11 into VGG-16",
        f"{ours.seconds:.2f} s",
        f"pycaffe {theirs.seconds:.2f} s",
        theirs.seconds / ours.seconds,
        same,
    )
