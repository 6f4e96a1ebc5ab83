"""The nets that people hold, at full size, against real Caffe on the same weights."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    DATA,
    caffe_outputs,
    class_folders,
    edit,
    needs_caffe,
    needs_data,
    picture,
    random_weights,
    write_solver,
)

from placesvgg_caffe import load_model, read_weights, write_weights
from placesvgg_caffe.formats.dialects import BVLC
from placesvgg_caffe.formats.prototxt import render
from placesvgg_caffe.net.building import build_graph
from placesvgg_caffe.net.scores import find_scores
from placesvgg_caffe.net.text import read_net
from placesvgg_caffe.vgg.nets import train_val_net
from placesvgg_caffe.vgg.recipe import Recipe
from placesvgg_caffe.vgg.tuning import with_new_classes

pytestmark = [needs_data, needs_caffe]
DEPLOYS = sorted(DATA.glob("caffe/[an]*/*deploy.prototxt"))
TRAINED = {
    "lenet_v1/lenet.prototxt": "lenet_iter_10000.caffemodel",
    "cifar100_quick/cifar100_quick.prototxt": "cifar100_quick_iter_4000.caffemodel",
}


def compare(deploy, weights, brightness):
    _, channels, *crop = build_graph(read_net(Path(deploy)), "net").sources[0].outputs[0]
    model = load_model(deploy, weights, mean=[110], scale=brightness, size=crop[0])
    image = picture(0, *crop)[..., :channels]
    centred = (image - np.float32(110)) * brightness
    outputs = caffe_outputs(Path("caffe"), deploy, weights, centred.transpose(2, 0, 1)[None])
    ((blob, expected),) = outputs.items()
    assert expected.max() > 1.5 * expected.mean() and expected.max() != 1, (
        "a flat output proves little"
    )
    np.testing.assert_allclose(model.features(image, blob, 1).ravel(), expected.ravel(), atol=1e-4)
    assert model.probabilities(image, 1).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("deploy", DEPLOYS, ids=lambda path: path.stem)
def test_deploy_net(deploy):
    graph = build_graph(read_net(deploy), "net")
    weights = random_weights(graph, pixels=100)
    weights[graph.learned[-1].name][0] *= 0.02 if len(weights) > 100 else 0.3
    write_weights("w.caffemodel", weights)
    compare(deploy, "w.caffemodel", 1)


@pytest.mark.parametrize("name", TRAINED)
def test_trained_model(name):
    deploy = DATA / "caffe/trained" / name
    # CIFAR's deploy file says 100 outputs, but its weights were trained on the 20 coarse classes.
    Path("deploy.prototxt").write_text(
        deploy.read_text().replace("num_output: 100", "num_output: 20")
    )
    compare("deploy.prototxt", deploy.with_name(TRAINED[name]), 1 / 256)


def test_googlenet_trains_with_its_three_losses(cli):
    cli("pack", class_folders(Path("photos"), each=1), "db")
    shutil.copyfile(DATA / "caffe/nets/places205_googlenet_train_val.prototxt", "net.prototxt")
    stem = "/data/vision/torralba/deeplearning/gigasunnet/placesCNN205_"
    edit(
        "net.prototxt",
        f"{stem}mean.binaryproto",
        str(DATA / "caffe/means/places205CNN_mean.binaryproto"),
    )
    edit("net.prototxt", f"{stem}train_lmdb", "db")
    edit("net.prototxt", "batch_size: 128", "batch_size: 2")
    log = cli("train", "--solver", write_solver(max_iter=1, iter_size=1, test_iter=None))
    assert log.count("(* 0.3 = ") == 2 and log.count("(* 1 = ") == 1
    assert len(read_weights("solver_iter_1.caffemodel")) == 64


@pytest.mark.parametrize("name", ["places205_alexnet", "places205_cnds8", "places365_resnet152"])
def test_old_and_deep_nets_fine_tune(cli, name):
    deploy = DATA / f"caffe/nets/{name}_deploy.prototxt"
    graph = build_graph(read_net(deploy), "net")
    write_weights("w.caffemodel", random_weights(graph, pixels=100))
    model = load_model(deploy, "w.caffemodel", mean=[0])
    cli("pack", class_folders(Path("photos"), each=1), "db")
    recipe = Recipe(classes=3, train_db="db", crop=model.crop[0], batch=2, gpus=1)
    net = train_val_net(with_new_classes(graph, find_scores(graph).blob, 3), recipe, BVLC)
    Path("net.prototxt").write_text(render(net))
    solver = write_solver(max_iter=2, iter_size=1, test_iter=None, base_lr=1e-4, weight_decay=0)
    cli("train", "--solver", solver, "--weights", "w.caffemodel")
    second = graph.learned[3].name
    assert not np.array_equal(
        read_weights("solver_iter_2.caffemodel")[second][0], model.weights[second][0]
    )
