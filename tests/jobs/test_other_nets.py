"""Training and fine-tuning nets that are no VGGs."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import (
    DEPLOY,
    each_engine,
    edit,
    graph_of,
    layer,
    picture,
    random_weights,
    results,
    save_picture,
    snapshot,
    write_solver,
)

from placesvgg_caffe import iter_lmdb, load_model, read_weights, write_weights
from placesvgg_caffe.formats.log import read_log

TUNE = ("reproduce", "--data", "photos", "--out", "run", "--precision", "fp32")


def given(text):
    Path("deploy.prototxt").write_text(text)
    write_weights("w.caffemodel", random_weights(graph_of(text)))
    return ["--model", "deploy.prototxt", "--weights", "w.caffemodel", "--mean=120", "--scale=0.02"]


@each_engine
@pytest.mark.parametrize("shape", [(1, 12, 20), (3, 20, 12), (1, 16, 16)], ids=str)
def test_grey_and_oblong_nets_fine_tune_and_export(cli, shape, engine):
    for seed, (name, level) in enumerate([("dark", 0), ("bright", 190)] * 5):
        save_picture(Path(f"photos/{name}/{seed}.png"), picture(seed) // 4 + level)
    channels, height, width = shape
    model = given(DEPLOY.replace("3, 16, 16", f"{channels}, {height}, {width}"))
    cli(*TUNE, *model, "--engine", engine, "--encode", "png")
    assert results()["finetuned"]["top1"] == 100
    assert "Reusing" in cli(*TUNE, *model, "--engine", engine, "--encode", "png")
    _, image, _ = next(iter_lmdb("run/data/val_lmdb"))
    assert image.shape == (height, width, channels)
    if engine == "torch":
        cli("export", "--model", "run", "--out", "m.onnx")
        session = onnxruntime.InferenceSession("m.onnx")
        found = session.run(None, {"images": image[None, ..., ::-1]})[0]
        np.testing.assert_allclose(found, load_model("run").probabilities(image, 1), atol=1e-5)


def test_a_square_crop_of_oblong_images_keeps_their_size(cli, photos):
    cli(*TUNE, *given(DEPLOY), "--size", "18x24", "--stretch", 0.05)
    assert json.loads(Path("run/models/finetuned/deploy.json").read_text())["size"] == [18, 24]
    assert load_model("run").size == (18, 24)


BY_CONVOLUTION = DEPLOY[: DEPLOY.index('layer { name: "fc6"')] + layer(
    "Convolution", "last", "pool1", extra="convolution_param { num_output: 7 kernel_size: 1 }"
)
POOLED = layer("Pooling", "mean", "last", extra="pooling_param { pool: AVE global_pooling: true }")
ENDS = {
    "rectified": layer("ReLU", "relu", "last", "last") + POOLED,
    "normalised": layer(
        "BatchNorm", "bn", "last", "last", "batch_norm_param { use_global_stats: 1 }"
    )
    + layer("Scale", "scale", "last", "last")
    + POOLED,
    "reshaped": POOLED
    + layer("Reshape", "rows", "mean", extra="reshape_param { shape { dim: [-1, 7, 1] } }")
    + layer("TanH", "squashed", "rows"),
}


@pytest.mark.parametrize("end", ENDS)
def test_a_new_head_learns_whatever_lies_above_it(cli, photos, end):
    cli(*TUNE, *given(BY_CONVOLUTION + ENDS[end]))
    assert results()["finetuned"]["top1"] == 100


def test_the_forks_bn_trains_resumes_and_imports(cli, workshop):
    relu = 'layer { name: "relu1"'
    normalising = layer("BN", "bn", "conv1", "conv1", "bn_param { slope_filler { value: 1 } }")
    edit("net.prototxt", relu, normalising + relu)
    cli("train", "--solver", write_solver(device_id=[0, 1]))
    whole = snapshot("solver_iter_12")
    cli("train", "--solver", "solver.prototxt", "--snapshot", "solver_iter_6.solverstate")
    assert np.array_equal(snapshot("solver_iter_12"), whole)
    cli("import", "solver_iter_12.caffemodel", "--out", "stock")
    assert '"BN"' not in Path("stock/deploy.prototxt").read_text()
    photo = "photos/val/city/0.png"
    first, second = (
        load_model(m).probabilities(photo) for m in ("stock", "solver_iter_12.caffemodel")
    )
    np.testing.assert_allclose(first, second, rtol=1e-4)


def inner_product(name, bottom, filler=""):
    settings = f"inner_product_param {{ num_output: 16 {filler} }}"
    return layer("InnerProduct", name, bottom, extra=settings)


ZERO_STARTS = {
    "the last layer": (layer("Power", "top", "fc6"), None),
    "a residual branch": (inner_product("zero", "fc6") + layer("Eltwise", "top", "zero fc6"), None),
    "below a ReLU": (inner_product("zero", "fc6") + layer("ReLU", "top", "zero"), "zero, fc8"),
    "below a sigmoid": (inner_product("zero", "fc6") + layer("Sigmoid", "top", "zero"), None),
    "two in a row": (inner_product("top", "fc6"), "top, fc8"),
}


@pytest.mark.parametrize("name", ZERO_STARTS)
def test_zeros_are_refused_only_where_they_cannot_learn(cli, workshop, name):
    layers, refused = ZERO_STARTS[name]
    edit("net.prototxt", 'num_output: 3 weight_filler { type: "xavier" }', "num_output: 3")
    edit("net.prototxt", 'bottom: "fc6" top: "fc8"', 'bottom: "top" top: "fc8"')
    edit("net.prototxt", "# more", layers)
    said = cli("train", "--solver", "solver.prototxt", status=1 if refused else 0)
    if refused:
        assert said.endswith(f"never learn: {refused}\n")
    else:
        assert all(blobs[0].any() for blobs in read_weights("solver_iter_12.caffemodel").values())


def test_dummy_data_trains(cli):
    shapes = 'shape { dim: [4, 3, 16, 16] } shape { dim: 4 } data_filler { type: "gaussian" }'
    dummy = f'top: "label" dummy_data_param {{ {shapes} data_filler {{ value: 2 }} }}'
    body = DEPLOY[DEPLOY.index("layer") :].replace('"Softmax"', '"SoftmaxWithLoss"')
    body = body.replace('bottom: "fc8"', 'bottom: "fc8" bottom: "label"')
    Path("net.prototxt").write_text(layer("DummyData", "data", "", extra=dummy) + body)
    cli("train", "--solver", write_solver(random_seed=0))
    assert read_weights("solver_iter_12.caffemodel")["fc8"][1].argmax() == 2


@each_engine
@pytest.mark.parametrize("written", ["examples/scenes/net.prototxt", r"C:\\caffe\\net.prototxt"])
def test_a_solver_that_has_moved_takes_the_net_beside_it(cli, workshop, engine, written):
    Path("moved").mkdir()
    for name in ("net.prototxt", write_solver(net=f'"{written}"')):
        shutil.move(name, "moved")
    log = cli("train", "--solver", "moved/solver.prototxt", "--engine", engine)
    assert "which is gone. Using moved/net.prototxt" in log
    assert Path("solver_iter_12.caffemodel").exists()


def test_a_constant_of_the_test_net_alone_keeps_its_filler(cli, workshop):
    flipping = "include { phase: TEST } scale_param { filler { value: -1 } }"
    edit(
        "net.prototxt",
        'layer { name: "loss"',
        layer("Scale", "flip", "fc8", "fc8", flipping) + 'layer { name: "loss"',
    )
    log = cli("train", "--solver", write_solver(max_iter=30, random_seed=0))
    assert "flip, which keeps its filler's values" in log
    assert read_log(Path("solver.log")).tests["accuracy"][30] == 0
