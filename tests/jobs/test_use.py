"""Predict, import, export and the Python API."""

import json
import os
import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    DEPLOY,
    edit,
    graph_of,
    layer,
    picture,
    random_weights,
    run,
    save_picture,
    torch_vgg,
)
from safetensors.torch import save_file

import placesvgg_caffe
from placesvgg_caffe import InputError, load_model, write_weights


def test_predict_agrees_with_the_api(cli, model):
    table = cli(
        "predict", *model, "--labels", "train_db/labels.txt", "photos/val", "--json", "out.json"
    )
    entries = json.loads(Path("out.json").read_text())
    loaded = load_model(
        "deploy.prototxt",
        "init.caffemodel",
        mean=(110, 120, 130),
        scale=0.02,
        size=21,
        labels="train_db/labels.txt",
    )
    assert len(entries) == 6
    for entry in entries:
        (guesses,) = loaded.predict(cv2.imread(entry["image"]))
        assert [g._asdict() for g in guesses] == [
            pytest.approx(p, abs=1e-6) for p in entry["predictions"]
        ]
        assert (
            f"{entry['image']}\n  {100 * guesses[0].probability:5.1f}%  {guesses[0].name}" in table
        )
    assert loaded.features(Path("photos/val/city").iterdir()).shape == (2, 16)
    with pytest.raises(InputError, match="BGR"):
        loaded.predict([np.zeros((9, 9, 3))])
    assert all(getattr(placesvgg_caffe, name) for name in placesvgg_caffe.__all__)


def test_the_heat_map_lies_on_what_decided(cli, model):
    conv, fc6 = np.zeros((4, 3, 3, 3)), np.zeros((16, 256))
    conv[0, 2], fc6[0, :64] = 1, 1  # class 0 counts red
    write_weights(
        "init.caffemodel",
        {
            "conv1": [conv, np.zeros(4)],
            "fc6": [fc6, np.zeros(16)],
            "fc8": [np.eye(3, 16), np.zeros(3)],
        },
    )
    image = np.zeros((60, 120, 3), np.uint8)
    image[5:25, 85:115, 2] = 255
    paths = [
        save_picture(Path(folder, "x.png"), pixels)
        for folder, pixels in (("a", image), ("b", image[::-1, ::-1]))
    ]
    cli("predict", *model, *paths, "--heatmap", "maps")
    for path, name, hot, cold in zip(
        paths, ("x_heatmap", "x_heatmap1"), [(15, 100), (45, 20)], [(15, 20), (45, 100)]
    ):
        colours = cv2.imread(f"maps/{name}.jpg") - 0.55 * cv2.imread(str(path))
        assert colours[hot][2] > colours[hot][0] + 30 and colours[cold][0] > colours[cold][2]


@pytest.mark.parametrize("style", ["torchvision", "batch norm", "timm"])
def test_an_imported_vgg_takes_caffes_input(cli, style):
    net, file = torch_vgg(style == "batch norm"), "vgg.pth"
    state = net.state_dict()
    if style == "timm":
        for number, name, shape in (
            (0, "pre_logits.fc1", (12, 8, 2, 2)),
            (3, "pre_logits.fc2", (12, 12, 1, 1)),
            (6, "head.fc", (6, 12)),
        ):
            state[f"{name}.weight"] = state.pop(f"classifier.{number}.weight").view(shape)
            state[f"{name}.bias"] = state.pop(f"classifier.{number}.bias")
        save_file(state, file := "vgg.safetensors")
    else:
        torch.save({"state_dict": {f"module.{key}": value for key, value in state.items()}}, file)
    cli("import", file, "--out", "out")
    image = picture(0, 64, 64)
    rgb = (image[..., ::-1] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    expected = net(torch.tensor(rgb).float().permute(2, 0, 1)[None]).detach()
    model = load_model("out/deploy.prototxt", "out/weights.caffemodel", size=64)
    np.testing.assert_allclose(model.features(image, "fc8", views=1), expected, atol=1e-5)
    assert "--overwrite" in cli("import", file, "--out", "out", status=1)


class Surprise:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_import_never_unpickles_objects(cli):
    torch.save({"features.0.weight": Surprise()}, "objects.pth")
    assert "not safe to load" in cli("import", "objects.pth", "--out", "out", status=1)
    torch.save({"conv1.weight": torch.ones(1)}, "resnet.pth")
    assert "not a torchvision or timm VGG" in cli("import", "resnet.pth", "--out", "out", status=1)
    assert "does not exist" in cli("import", "some/vgg.pth", "--out", "out", status=1)
    assert sorted(os.listdir()) == ["objects.pth", "resnet.pth"]


EVERY_KIND = (
    layer("LRN", "lrn", "pool1")
    + layer("LRN", "within", "pool1", extra="lrn_param { norm_region: WITHIN_CHANNEL }")
    + layer("BatchNorm", "bn", "lrn")
    + layer("Scale", "scale", "bn", "bn", "scale_param { bias_term: true }")
    + layer("Eltwise", "max", "bn within", extra="eltwise_param { operation: MAX }")
    + layer("Pooling", "p1", "max", extra="pooling_param { pool: AVE kernel_size: 3 stride: 2 }")
    + layer("Pooling", "p2", "max", extra="pooling_param { kernel_size: 3 stride: 2 }")
    + layer("Concat", "both", "p1 p2")
    + layer("Pooling", "p3", "both", extra="pooling_param { kernel_size: 3 stride: 2 pad: 2 }")
    + layer("Reshape", "flat", "p3", extra="reshape_param { shape { dim: [0, -1] } }")
)
PLAIN_TORCH = """
import json, sys, numpy, torch
extra = {"classes.json": ""}
program = torch.export.load("m.pt2", extra_files=extra).module()
numpy.save("y.npy", program(torch.from_numpy(numpy.load("x.npy"))).numpy())
assert "placesvgg_caffe" not in sys.modules
print(json.loads(extra["classes.json"]))
"""


def test_exports_stand_alone(cli, model):
    edit(
        "deploy.prototxt",
        'layer { name: "fc6" type: "InnerProduct" bottom: "pool1"',
        EVERY_KIND + 'layer { name: "fc6" type: "InnerProduct" bottom: "flat"',
    )
    edit("deploy.prototxt", DEPLOY[DEPLOY.index('layer { name: "prob"') :], "")
    write_weights("init.caffemodel", random_weights(graph_of(Path("deploy.prototxt").read_text())))
    images = np.stack([picture(n, 16, 16) for n in range(5)])
    loaded = load_model("deploy.prototxt", "init.caffemodel", mean=(110, 120, 130), scale=0.02)
    expected, rgb = loaded.probabilities(images, views=1), images[..., ::-1].copy()
    for name in ("m.onnx", "m.pt2"):
        cli("export", *model, "--labels", "train_db/labels.txt", "--out", name)
    session = onnxruntime.InferenceSession("m.onnx")
    np.testing.assert_allclose(session.run(None, {"images": rgb})[0], expected, atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == [
        "beach",
        "city",
        "forest",
    ]
    np.save("x.npy", rgb)
    assert "['beach', 'city', 'forest']" in run(sys.executable, "-c", PLAIN_TORCH)
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-5)


def test_an_export_that_differs_is_not_written(cli, model, monkeypatch):
    monkeypatch.setattr(
        "placesvgg_caffe.engines.torch.export.open_pt2", lambda path: lambda crops: 0
    )
    assert "differs" in cli("export", *model, "--out", "m.pt2", status=1)
    assert not Path("m.pt2").exists()


def test_heat_maps_pass_a_stopped_gradient_and_a_blob_of_three_axes(cli, model):
    def drawn(folder):
        cli("predict", *model, "photos/val/city/0.png", "--heatmap", folder)
        return Path(folder, "0_heatmap.jpg").read_bytes()

    plain = drawn("plain")
    rows = layer("Flatten", "rows", "pool1", extra="flatten_param { axis: 2 }")
    rows += layer("Power", "same_rows", "rows", "rows")
    edit("deploy.prototxt", 'bottom: "pool1"', 'bottom: "rows" propagate_down: false')
    edit("deploy.prototxt", 'layer { name: "fc6"', rows + 'layer { name: "fc6"')
    assert drawn("odd") == plain


@pytest.mark.parametrize("keyword", [{"scale": "1/255"}, {"size": "20"}, {"size": 20.5}])
def test_load_model_names_a_keyword_of_the_wrong_type(model, keyword):
    with pytest.raises(InputError, match="must be a number"):
        load_model("deploy.prototxt", "init.caffemodel", mean=[0], **keyword)


def test_the_input_blob_can_be_had_as_features(workshop):
    model = load_model("deploy.prototxt", "init.caffemodel", mean=[100], scale=0.5, size=16)
    grey = np.full((16, 16, 3), 130, np.uint8)
    for views in (1, 10):
        assert np.array_equal(model.features([grey] * 3, "data", views), np.full((3, 768), 15))
