"""Importing PyTorch's families, from files as people save them and by name."""

import argparse
import json
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import caffe_outputs, picture
from huggingface_hub import errors
from PIL import Image
from recorded import assert_as_in_caffe
from safetensors.torch import save_file
from torch_nets import FAMILIES, settled

from placesvgg_caffe import load_model, read_weights
from placesvgg_caffe.data.fitting import RESIZES, fit

MEAN, DEVIATION = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)


def write_config(side=64, folder=".", **more):
    images = {"input_size": [3, side, side], "mean": MEAN, "std": DEVIATION, "crop_pct": 1} | more
    Path(folder, "config.json").write_text(json.dumps({"pretrained_cfg": images}))


# Caffe rounds poolings up, which shows at even sizes in some layers and at odd ones in others.
@pytest.mark.parametrize("side", [64, 58])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_agrees_everywhere(cli, family, side):
    net = settled(family)
    save_file(net.state_dict(), "net.safetensors")
    write_config(side)
    cli("import", "net.safetensors", "--out", "out")
    model = load_model("out")
    images = np.stack([picture(seed, side, side, exact=True) for seed in range(3)])
    rgb = images[..., ::-1].copy()
    normal = torch.tensor((rgb / 255 - MEAN) / DEVIATION).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        scores = net(normal)
        ours = model.module()(torch.tensor(rgb).permute(0, 3, 1, 2) / 255)
    expected = scores.softmax(1).numpy()
    assert np.ptp(expected, axis=0).max() > 2e-3
    np.testing.assert_allclose(ours, scores, atol=1e-4)
    np.testing.assert_allclose(model.probabilities(images, views=1), expected, atol=2e-5)
    crops = ((images - model.mean) * model.scale).transpose(0, 3, 1, 2).astype(np.float32)
    assert_as_in_caffe(
        f"import {family} {side}",
        {"prob": expected},
        lambda: caffe_outputs(Path("c"), "out/deploy.prototxt", "out/weights.caffemodel", crops),
        atol=2e-5,
    )
    if side == 64 and family in ("ResNeXt", "DenseNet"):
        cli("export", "--model", "out", "--out", "m.onnx")
        found = onnxruntime.InferenceSession("m.onnx").run(None, {"images": rgb})[0]
        np.testing.assert_allclose(found, expected, atol=2e-5)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


FORMS = {
    "places.pth.tar": lambda state: {
        "arch": "resnet18",
        "best_prec1": np.float64(54.7),
        "state_dict": prefixed("module.", state),
    },
    "loop.pt": lambda state: {
        "args": argparse.Namespace(lr=0.1),
        "model_state_dict": prefixed("_orig_mod.", state),
        "optimizer_state_dict": {"state": {0: {"momentum": torch.ones(2)}}},
    },
    "lightning.ckpt": lambda state: {"state_dict": prefixed("model.", state)},
    "pytorch_model.bin": lambda state: state,
}


@pytest.mark.parametrize("name", FORMS)
def test_checkpoints_as_people_save_them(cli, name):
    state = settled("ResNet").state_dict()
    save_file(state, "plain.safetensors")
    torch.save(FORMS[name](state), name, _use_new_zipfile_serialization=".tar" not in name)
    cli("import", "plain.safetensors", "--out", "plain")
    cli("import", name, "--out", "other")
    np.testing.assert_equal(*(read_weights(f"{x}/weights.caffemodel") for x in ("plain", "other")))


def test_a_relative_of_a_family_is_refused(cli):
    state = settled("ResNet").state_dict()
    save_file(state | {"layer1.0.se.fc1.bias": torch.ones(2)}, "se.safetensors")
    assert "layer1.0.se.fc1.bias" in cli("import", "se.safetensors", "--out", "out", status=1)
    save_file(state, "same_tensors.safetensors")
    Path("config.json").write_text('{"architecture": "resnetblur18"}')
    assert "resnetblur18" in cli("import", "same_tensors.safetensors", "--out", "out", status=1)
    assert not Path("out").exists()


def test_the_checkpoints_own_resize_and_imagenets_names(cli):
    net = settled("ResNet")
    net.fc = torch.nn.Linear(16, 1000)
    save_file(net.state_dict(), "net.safetensors")
    write_config(crop_pct=0.8, interpolation="bicubic")
    cli("import", "net.safetensors", "--out", "out")
    model = load_model("out")
    assert (model.size, model.crop) == ((80, 80), (64, 64))
    assert "tench" in model.classes[0] and "electric fan" in model.classes[545]
    noise = np.random.default_rng(0).integers(0, 60, (800, 1200, 3), np.uint8)
    photo = picture(0, 800, 1200) // 4 * 3 + noise
    centre = np.asarray(Image.fromarray(photo).resize((120, 80), Image.BICUBIC))[:, 20:100]
    np.testing.assert_allclose(model.features(photo), model.features(centre), atol=1e-3)
    squashed = load_model("out", size=80)
    whole = np.asarray(Image.fromarray(photo).resize((80, 80), Image.BICUBIC))
    np.testing.assert_allclose(squashed.features(photo), squashed.features(whole), atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (500, 3), (31, 33), (333, 77)])
def test_any_shape_is_fitted(shape):
    for how in RESIZES.values():
        for image in (np.full((*shape, 3), 9, np.uint8), np.full((*shape, 1), 9, np.float32)):
            np.testing.assert_allclose(
                fit(image, (32, 24), how),
                cv2.resize(image, (24, 32)).reshape(32, 24, -1),
                rtol=1e-5,
            )


def hub_error(kind, status):
    return kind("refused", response=SimpleNamespace(status_code=status, headers={}, request=None))


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (hub_error(errors.RepositoryNotFoundError, 401), "Check the spelling"),
        (hub_error(errors.GatedRepoError, 401), "it is gated"),
        (errors.LocalEntryNotFoundError("no route"), "cannot be reached"),
    ],
)
def test_a_name_that_fails_says_why(cli, monkeypatch, error, message):
    def download(*_):
        raise error

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert message in cli("import", "timm/resnet5O.a1_in1k", "--out", "out", status=1)


def test_a_name_is_fetched_once(monkeypatch):
    torch.save(settled("ResNet").state_dict(), "pytorch_model.bin")
    write_config()
    asked = []

    def download(name, file):
        asked.append(name)
        if not Path(file).exists():
            raise hub_error(errors.RemoteEntryNotFoundError, 404)
        return file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert load_model("torchvision/resnet18").crop == (64, 64)
    assert asked == ["timm/resnet18.tv_in1k"] * 3
    assert load_model("torchvision/resnet18").class_count == 7 and len(asked) == 3
