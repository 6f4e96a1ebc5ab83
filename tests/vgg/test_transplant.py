from pathlib import Path

import numpy as np
import pytest
from helpers import picture, random_weights

from placesvgg_caffe import load_model, read_weights, write_weights
from placesvgg_caffe.net.building import build_graph
from placesvgg_caffe.net.text import read_net

TARGET = "models/vgg16/train_val.prototxt"


@pytest.fixture
def vgg11(cli):
    cli("generate", "--preset", "small", "--classes", 7)
    weights = random_weights(build_graph(read_net(Path("models/vgg11/deploy.prototxt")), ""))
    write_weights("vgg11.caffemodel", weights)
    return weights


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "conv1_1 conv2_1 conv3_1 conv3_2 fc6 fc7"),
        (["--layers", "conv4_1, fc8"], "conv4_1 fc8"),
    ],
)
def test_copies_the_chosen_layers_and_fills_the_rest(cli, vgg11, flags, expected):
    table = cli("transplant", "vgg11.caffemodel", TARGET, "out", *flags)
    out = read_weights("out")
    same = [name for name in vgg11 if all(map(np.array_equal, vgg11[name], out[name]))]
    assert (
        same
        == expected.split()
        == [line.split()[0] for line in table.splitlines() if "copied" in line]
    )
    assert out["conv5_3"][0].std() == pytest.approx((2 / 576) ** 0.5, rel=0.03)


@pytest.mark.parametrize("depth", [13, 16, 19])
def test_identity_keeps_the_predictions(cli, vgg11, depth):
    cli("transplant", "vgg11.caffemodel", f"models/vgg{depth}/deploy.prototxt", "out", "--identity")
    before = load_model("models/vgg11/deploy.prototxt", "vgg11.caffemodel").probabilities(
        picture(0)
    )
    after = load_model(f"models/vgg{depth}/deploy.prototxt", "out").probabilities(picture(0))
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_refusals(cli, vgg11):
    assert "no layer conv9" in cli(
        "transplant", "vgg11.caffemodel", TARGET, "out", "--layers", "conv9", status=1
    )
    Path("bare.prototxt").write_text(Path(TARGET).read_text().replace('type: "msra"', ""))
    assert "no weight_filler" in cli(
        "transplant", "vgg11.caffemodel", "bare.prototxt", "out", status=1
    )
    assert not Path("out").exists()
    for _ in range(2):
        cli("transplant", "vgg11.caffemodel", TARGET, "out")
    assert "--overwrite" in cli("transplant", "out", TARGET, "vgg11.caffemodel", status=1)
