"""Evaluation and features."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import (
    BODY,
    DEPLOY,
    caffe_outputs,
    class_folders,
    each_engine,
    edit,
    needs_caffe,
    picture,
)
from recorded import assert_as_in_caffe

from placesvgg_caffe import read_weights, write_weights


def evaluate(cli, model, *flags):
    cli("evaluate", *model, "--json", "out.json", "--scores", "out.npy", *flags)
    return json.loads(Path("out.json").read_text()), np.load("out.npy")


def ten_crops(path, mean):
    image = cv2.resize(cv2.imread(str(path)), (21, 21)) - (mean if len(mean) != 16 else 0)
    five = [image[y : y + 16, x : x + 16] for y, x in ((0, 0), (0, 5), (5, 0), (5, 5), (2, 2))]
    crops = np.array(five + [crop[:, ::-1] for crop in five]) - (mean if len(mean) == 16 else 0)
    return 0.02 * crops.transpose(0, 3, 1, 2)


@each_engine
@pytest.mark.parametrize("side", [1, 16, 21])
def test_ten_views_are_caffes_ten_separate_crops(cli, model, engine, side):
    mean = picture(9, side, side).astype(np.float32)
    np.save("mean.npy", mean)
    summary, scores = evaluate(
        cli, model, "--data", "photos/train", "--engine", engine, "--mean", "mean.npy"
    )
    crops = np.concatenate(
        [ten_crops(path, mean) for path in sorted(Path("photos/train").glob("*/*"))]
    )
    labels = np.repeat(range(3), 7)

    def ask_caffe():
        outputs = caffe_outputs(Path("caffe"), "deploy.prototxt", "init.caffemodel", crops)
        views = outputs["prob"].reshape(21, 10, 3)
        return {
            "scores": views.mean(1),
            "top1": 100 * np.mean(views.mean(1).argmax(1) == labels),
            "centre_top1": 100 * np.mean(views[:, 4].argmax(1) == labels),
        }

    ours = {"scores": scores, "top1": summary["top1"], "centre_top1": summary["centre_top1"]}
    assert_as_in_caffe(f"ten views {side}", ours, ask_caffe, atol=1e-5)


@needs_caffe
def test_features_come_after_the_relu_on_both_engines(cli, model):
    for engine in ("torch", "caffe"):
        cli(
            "features", *model, "--data", "photos/val", "--engine", engine, "--out", f"{engine}.npz"
        )
    ours, theirs = np.load("torch.npz"), np.load("caffe.npz")
    np.testing.assert_allclose(ours["features"], theirs["features"], atol=1e-5)
    assert ours["features"].min() == 0 and ours["labels"].tolist() == [0, 0, 1, 1, 2, 2]


def test_features_of_unlabelled_photographs_and_other_blobs(cli, model):
    cli("features", *model, "--data", "photos/val/city", "--blob", "pool1", "--out", "f.npz")
    found = np.load("f.npz")
    assert found["features"].shape == (2, 256) and found["labels"].tolist() == [-1, -1]
    assert "has no blob fc9" in cli(
        "features", *model, "--data", "val_db", "--blob", "fc9", "--out", "f.npz", status=1
    )


def test_every_image_counts_once_from_any_source_at_any_batch_size(cli, model):
    _, expected = evaluate(cli, model, "--data", "photos/train")
    cli("pack", "photos/train", "db", "--size", 21, "--no-shuffle", "--encode", "png")
    files = sorted(Path("photos/train").glob("*/*"))
    Path("list").write_text("".join(f"{file} {n // 7}\n" for n, file in enumerate(files)))
    for source, batch in (("db", 1), ("list", 4), ("photos/train", 100)):
        summary, scores = evaluate(cli, model, "--data", source, "--batch-size", batch)
        assert summary["images"] == 21
        np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_a_net_without_a_softmax_still_averages_probabilities(cli, model):
    _, expected = evaluate(cli, model, "--data", "val_db")
    Path("deploy.prototxt").write_text(DEPLOY[: DEPLOY.index(BODY)] + BODY)
    np.testing.assert_allclose(evaluate(cli, model, "--data", "val_db")[1], expected, atol=1e-6)


def test_class_numbers_follow_the_model(cli, model):
    cli("train", "--solver", "solver.prototxt", "--weights", "init.caffemodel")
    trained = [*model, "--weights", "solver_iter_12.caffemodel", "--mean", "120", "--size", 16]
    class_folders(Path("some"), ["forest"], seed=2)
    cli("pack", "some", "db")
    for source in ("some", "db"):
        assert evaluate(cli, trained, "--data", source)[0]["top1"] == 100
    shutil.move("solver_labels.txt", "names")
    write_weights("solver_iter_12.caffemodel", read_weights("solver_iter_12.caffemodel"))
    assert "--labels" in cli("evaluate", *trained, "--data", "some", status=1)
    assert evaluate(cli, trained, "--data", "some", "--labels", "names")[0]["top1"] == 100


def test_no_failure_prints_a_number_or_leaves_a_file(cli, model):
    def refused(*flags):
        message = cli("evaluate", *model, "--data", "val_db", "--scores", "s.npy", *flags, status=1)
        assert "%" not in message and not any(Path().glob("*s.npy*"))
        return message

    weights = read_weights("init.caffemodel")
    write_weights("part", {"conv1": weights["conv1"]})
    assert "fc6, fc8" in refused("--weights", "part")
    write_weights("nan", weights | {"fc6": [np.nan * blob for blob in weights["fc6"]]})
    assert "NaN" in refused("--weights", "nan")
    Path("list").write_text("photos/val/city/0.png 3")
    assert "1-based" in refused("--data", "list")
    assert "images of 21 x 21 (see --size)" in refused("--model", "net.prototxt")
    assert "no smaller" in refused("--size", 15)
    assert "is an input" in refused("--json", "init.caffemodel")
    assert "--mean is needed" in cli("evaluate", *model[:4], "--data", "val_db", status=1)
    Path("photos/val/forest/1.png").write_text("broken")
    assert "forest/1.png" in refused("--data", "photos/val", "--batch-size", 1)
    edit("deploy.prototxt", "num_output: 16", "num_output: 17")
    assert "belong together" in refused()
