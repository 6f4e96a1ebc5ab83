"""The class scores are found from the graph, and depend on one image alone."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import BODY, DEPLOY, each_engine, graph_of, layer, picture, random_weights

from placesvgg_caffe import InputError, load_model, write_weights

TRUNK = DEPLOY[: DEPLOY.index(BODY)] + BODY
PROB = layer("Softmax", "prob", "fc8")
IMAGES = np.stack([picture(n, 16, 16) for n in range(3)])


def dense(name, bottom, outputs):
    return layer(
        "InnerProduct", name, bottom, extra=f"inner_product_param {{ num_output: {outputs} }}"
    )


def load(text, **options):
    Path("deploy.prototxt").write_text(text)
    write_weights("w.caffemodel", random_weights(graph_of(text)))
    return load_model("deploy.prototxt", "w.caffemodel", mean=[120], scale=0.02, **options)


ENDS = {
    "reshape": PROB
    + layer("Reshape", "out", "prob", extra="reshape_param { shape { dim: [0, 3, 1, 1] } }"),
    "per cent": PROB + layer("Power", "out", "prob", extra="power_param { scale: 100 }"),
    "tap below": PROB + layer("Flatten", "features", "pool1"),
    "tap with weights": PROB + dense("embedding", "fc6", 5),
    "tap on prob": PROB + dense("indoor", "prob", 2),
    "sigmoid tap": PROB + dense("hash", "fc6", 5) + layer("Sigmoid", "bits", "hash"),
    "auxiliary head": PROB + dense("side", "pool1", 3) + layer("Softmax", "side_prob", "side"),
    "rectified": PROB + layer("ReLU", "relu", "prob", "prob"),
    "no softmax, but on a tap": layer("Softmax", "spread", "fc6"),
    "no softmax, a tap": layer("Flatten", "features", "pool1"),
    "two heads added": PROB
    + layer("Softmax", "again", "fc8")
    + layer("Eltwise", "sum", "prob again"),
}


@pytest.mark.parametrize("end", ENDS)
def test_what_follows_the_scores_changes_nothing(end):
    expected = load(DEPLOY).probabilities(IMAGES)
    np.testing.assert_allclose(load(TRUNK + ENDS[end]).probabilities(IMAGES), expected, atol=1e-6)


@pytest.mark.parametrize("top", ["fc8", "prob"])
def test_a_sigmoid_gives_the_probabilities_itself(cli, top):
    expected = 1 / (1 + np.exp(-load(DEPLOY).features(IMAGES, "fc8", views=1)))
    model = load(TRUNK + layer("Sigmoid", "sigmoid", "fc8", top))
    np.testing.assert_allclose(model.probabilities(IMAGES, views=1), expected, atol=1e-6)


@pytest.mark.parametrize("end", ["per cent", "tap with weights"])
def test_exports_heat_maps_and_fine_tuning_use_the_same_scores(cli, model, end):
    expected = load(TRUNK + ENDS[end]).probabilities(IMAGES, views=1)
    flags = [*model, "--weights", "w.caffemodel", "--mean", 120]
    cli("export", *flags, "--out", "m.pt2")
    found = torch.export.load("m.pt2").module()(torch.from_numpy(IMAGES[..., ::-1].copy()))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    cli("predict", *flags, "photos/val/city", "--heatmap", "maps")
    for head, last in (("new", "fc8_new"), ("svm", "svm")):
        cli(
            "reproduce",
            *flags,
            "--data",
            "photos",
            "--out",
            head,
            "--stretch",
            0.05,
            "--head",
            head,
        )
        assert f'"{last}"' in Path(head, "models/finetuned/deploy.prototxt").read_text()


def test_a_softmax_that_only_weighs_features_is_not_the_scores():
    gate = layer("Softmax", "gate", "fc6") + layer(
        "Eltwise", "gated", "fc6 gate", extra="eltwise_param { operation: PROD }"
    )
    assert load(TRUNK + gate + dense("last", "gated", 5)).probabilities(IMAGES).shape == (3, 5)


@each_engine
def test_a_prediction_does_not_depend_on_its_batch(engine):
    def net(statistics, phase):
        normalise = layer(
            "BatchNorm",
            "bn",
            "fc6",
            "fc6",
            f"batch_norm_param {{ use_global_stats: {statistics} }}",
        )
        return DEPLOY.replace(
            "# more", normalise + layer("Dropout", "drop", "fc6", "fc6", f"phase: {phase}")
        )

    expected = load(net("true", "TEST")).probabilities(IMAGES)
    with load(net("false", "TRAIN"), engine=engine) as model:
        np.testing.assert_allclose(model.probabilities(IMAGES), expected, atol=1e-5)
        np.testing.assert_allclose(model.probabilities(IMAGES[:1]), expected[:1], atol=1e-5)
    write_weights(
        "w.caffemodel", model.weights | {"bn": [0 * blob for blob in model.weights["bn"]]}
    )
    with pytest.raises(InputError, match="no stored statistics in bn"):
        load_model("deploy.prototxt", "w.caffemodel", mean=[0])
