"""The module, images as Python holds them, and the jobs as functions."""

import copy
import json
import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import contents, evaluation, picture
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from torch.nn.utils import prune

import placesvgg_caffe as places
from placesvgg_caffe import InputError


@pytest.fixture
def opened(cli, model):
    cli("import", *model[1:-2], "--size", 16, "--labels", "train_db/labels.txt", "--out", "folder")
    return places.load_model("folder")


IMAGES = np.stack([picture(seed, 16, 16) for seed in range(3)])
TENSORS = torch.tensor(IMAGES[..., ::-1].copy()).permute(0, 3, 1, 2) / 255


def test_the_module_is_plain_pytorch(opened):
    module, seen = opened.module(), []
    hook = module.pool1.register_forward_hook(lambda _, __, output: seen.append(output.shape))
    x = TENSORS.clone().requires_grad_()
    scores = module(x)
    hook.remove()
    assert seen == [(3, 4, 8, 8)] and module.layer("pool1") is module.pool1
    expected = opened.probabilities(IMAGES, views=1)
    np.testing.assert_allclose(scores.softmax(1).detach(), expected, atol=1e-5)
    scores[:, 0].sum().backward()
    assert x.grad.any() and all(weight.grad.any() for weight in module.parameters())
    assert list(module.state_dict())[:2] == ["conv1.weight", "conv1.bias"]
    for twin in (copy.deepcopy(module).to(torch.float64), pickle.loads(pickle.dumps(module))):
        found = twin(TENSORS.to(twin.conv1.weight.dtype))
        np.testing.assert_allclose(found.detach(), scores.detach(), atol=1e-4)
    module.conv1.weight.data.zero_()
    assert opened.weights["conv1"][0].any()


def test_a_module_trained_on_a_database_is_saved_back(cli, opened):
    torch.manual_seed(0)
    module, data = opened.module().train(), places.LmdbDataset("train_db")
    module.fc8 = torch.nn.Linear(16, 4)
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for images, labels in [*torch.utils.data.DataLoader(data, 7)] * 10:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(images), labels).backward()
        optimiser.step()
    opened.save("mine", torch.nn.DataParallel(module), classes=[*data.classes, "other"])
    assert module.training
    saved = places.load_model("mine").probabilities(IMAGES, views=1)
    np.testing.assert_allclose(saved, module(TENSORS).softmax(1).detach(), atol=1e-5)
    assert evaluation(cli, "--model", "mine", "--data", "photos/val")["top1"] == 100


def test_what_a_prototxt_cannot_say_is_not_saved(opened):
    module, before = opened.module(), contents()
    with pytest.raises(InputError, match="no layers around it"):
        opened.save("mine", torch.nn.Sequential(module, torch.nn.Linear(3, 2)))
    with pytest.raises(InputError, match="overwrite=True"):
        opened.save("folder", module)
    module.relu1 = torch.nn.Tanh()
    with pytest.raises(InputError, match="no longer computes"):
        opened.save("mine", module)
    prune.l1_unstructured(module.conv1, "weight", 0.5)
    with pytest.raises(InputError, match="pruning"):
        opened.save("mine", module)
    assert contents() == before


def test_safetensors_hold_the_modules_state(cli, opened):
    for _ in range(2):
        cli("export", "--model", "folder", "--out", "m.safetensors")
    torch.testing.assert_close(load_file("m.safetensors"), dict(opened.module().state_dict()))
    with safe_open("m.safetensors", "pt") as file:
        assert json.loads(file.metadata()["classes"]) == opened.classes


@pytest.mark.filterwarnings("ignore:.*(worker|fork)")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_database_is_a_data_set_for_workers(workshop, start):
    data = places.LmdbDataset("val_db")
    loader = torch.utils.data.DataLoader(data, 6, num_workers=1, multiprocessing_context=start)
    ((images, labels),) = loader
    _, pixels, expected = zip(*places.iter_lmdb("val_db"))
    np.testing.assert_array_equal(places.from_rgb(images), pixels)
    assert labels.tolist() == list(expected) and len(list(data)) == 6


def test_every_way_in_gives_the_files_answer(opened):
    upright = Image.fromarray(picture(0, 30, 40))
    turned = Image.Exif()
    turned[0x112] = 6
    upright.transpose(Image.ROTATE_90).save("turned.png", exif=turned)
    upright.save("photo.png")
    expected, rgb = opened.probabilities("photo.png"), np.array(upright)
    tensor = torch.tensor(rgb).permute(2, 0, 1)
    for image in (
        Image.open("turned.png"),
        upright.convert("RGBA"),
        cv2.imread("photo.png"),
        *places.from_rgb([rgb, rgb / 255, tensor, tensor[None] / 255]),
    ):
        np.testing.assert_allclose(opened.probabilities(image), expected, atol=1e-6)
    for image in (tensor, Image.fromarray(rgb[..., 0] / np.float32(255))):
        with pytest.raises(InputError, match="from_rgb"):
            opened.predict(image)
    with pytest.raises(InputError, match="not normalised"):
        places.from_rgb(tensor / 64 - 2)


def test_the_jobs_are_functions(cli, opened):
    cli("transfer", "--model", "folder", "--data", "photos/train", "--json", "transfer.json")
    assert places.transfer(opened, "photos/train", "kept") == json.loads(
        Path("transfer.json").read_text()
    )
    found = evaluation(cli, "--model", "kept", "--data", "photos", "--split", "val")
    del found["scores"]
    assert places.evaluate("kept", "photos", split="val") == found
    with torch.inference_mode():
        heat = places.heatmap(opened, Image.fromarray(picture(0, 30, 40)), "city")
    assert heat.shape == (30, 40) and 0 <= heat.min() < heat.max() <= 1
    assert opened.predict(IMAGES[0])[0][0].name in opened.classes
