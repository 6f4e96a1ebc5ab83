"""Weights carry their meaning."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import (
    CAFFE,
    DATA,
    DEPLOY,
    RUN,
    RUN_11,
    caffe_outputs,
    each_engine,
    edit,
    evaluation,
    layer,
    model_of,
    needs_caffe,
    needs_data,
    picture,
    results,
    run,
    torch_vgg,
)
from scipy.io import loadmat, savemat

from placesvgg_caffe import InputError, load_model, read_weights, write_weights
from placesvgg_caffe.formats.mean import read_mean
from placesvgg_caffe.net import messages
from placesvgg_caffe.net.building import build_graph
from placesvgg_caffe.net.text import read_net
from placesvgg_caffe.net.wiring import compare_wiring

CLASSES = ["beach", "city", "forest"]


def alone(weights, deploy="deploy.prototxt"):
    """The model that two files make when they are copied away from all others."""
    Path("alone").mkdir(exist_ok=True)
    return load_model(shutil.copy(deploy, "alone"), shutil.copyfile(weights, "alone/w.caffemodel"))


def crop_in_training():
    edit("net.prototxt", "scale: 0.02", "scale: 0.02 crop_size: 12")
    edit("deploy.prototxt", "16, 16]", "12, 12]")


@each_engine
def test_a_caffemodel_alone_knows_how_it_was_trained(cli, workshop, engine):
    crop_in_training()
    edit("net.prototxt", "mean_value: 120", 'mean_file: "train_db/mean.binaryproto"')
    cli("train", "--solver", "solver.prototxt", "--engine", engine)
    mean = read_mean(Path("train_db/mean.binaryproto"))
    shutil.rmtree("train_db")
    for iteration in (6, 12):
        model = alone(f"solver_iter_{iteration}.caffemodel")
        assert (model.scale, model.size, model.classes) == (0.02, (16, 16), CLASSES)
        assert np.array_equal(model.mean, mean)
    assert list(read_weights("alone/w.caffemodel")) == ["conv1", "fc6", "fc8"]


@needs_caffe
def test_real_caffe_loads_weights_with_a_record(trained):
    image = picture(0, 16, 16)
    crops = (image[None].transpose(0, 3, 1, 2) - 120.0) * 0.02
    expected = caffe_outputs(Path("caffe"), "deploy.prototxt", trained[-1], crops)["prob"]
    np.testing.assert_allclose(
        alone(trained[-1]).probabilities(image, views=1), expected, atol=1e-5
    )


@needs_caffe
def test_caffes_own_snapshots_tell_their_transform(cli, workshop):
    run(CAFFE / "caffe", "train", "--solver", "solver.prototxt")
    model = alone("solver_iter_12.caffemodel")
    assert (model.mean.ravel().tolist(), model.scale, model.size) == ([120], 0.02, (16, 16))
    crop_in_training()
    run(CAFFE / "caffe", "train", "--solver", "solver.prototxt")
    with pytest.raises(InputError, match="--size is needed"):
        alone("solver_iter_12.caffemodel")
    edit("net.prototxt", "mean_value: 120", 'mean_file: "train_db/mean.binaryproto"')
    run(CAFFE / "caffe", "train", "--solver", "solver.prototxt")
    assert load_model("deploy.prototxt", "solver_iter_12.caffemodel").mean.shape == (16, 16, 3)
    shutil.rmtree("train_db")
    with pytest.raises(InputError, match=r"train_db/mean\.binaryproto, which is not where"):
        alone("solver_iter_12.caffemodel")


@needs_data
def test_lenet_is_scored_with_its_scale():
    folder = DATA / "caffe/trained/lenet_v1"
    model = load_model(folder / "lenet.prototxt", folder / "lenet_iter_10000.caffemodel", mean="0")
    digit = cv2.putText(
        np.zeros((28, 28), np.uint8), "3", (6, 23), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 255, 2
    )
    best = model.predict(digit, views=1)[0][0]
    assert (model.scale, best.label) == (1 / 256, 3)


@pytest.mark.parametrize(
    ("stated", "flag", "said"),
    [
        ({"mean": [90]}, ("--mean", 90), "the mean 120"),
        ({"scale": 0.5}, ("--scale", 0.5), "the scale 0.02"),
        ({"size": 20}, ("--size", 20), "images of 16 x 16"),
        ({"classes": CLASSES[::-1]}, ("--labels", "names"), "'beach' as class 0"),
    ],
)
def test_a_contradiction_stops_and_a_flag_decides(cli, trained, stated, flag, said):
    Path("deploy.json").write_text(json.dumps({"format": 1, "mean": [120]} | stated))
    Path("names").write_text("\n".join(CLASSES[::-1]))
    command = ("evaluate", *trained, "--data", "photos/val")
    message = cli(*command, status=1)
    assert f"trained with {said}, but deploy.json has" in message and "%" not in message
    assert f"{flag[0]} overrides {said}" in cli(*command, *flag)


def test_an_edited_scale_and_mean_are_scored_with(cli, photos):
    cli(*RUN_11)
    net = Path("run/models/vgg11/train_val.prototxt")
    edit(net, "scale: 0.015625", "scale: 0.03")
    net.write_text(re.sub(r"mean_value: \S+", "mean_value: 7", net.read_text()))
    cli(*RUN_11)
    protocol = results()["vgg11"]["protocol"]
    assert (protocol["scale"], protocol["mean"]) == (0.03, [7, 7, 7])
    assert evaluation(cli, *model_of(), "--data", "run/data/val_lmdb")["protocol"] == protocol
    edit("run/models/vgg11/deploy.json", "0.03", "0.5")
    assert "deploy.json was edited" in cli(*RUN_11, status=1) and results() == {}


def test_generated_nets_notice_other_databases(cli, photos):
    for split in ("train", "val"):
        cli("pack", "photos", f"data/{split}_lmdb", "--split", split, "--size", 80)
    Path("names").write_text("forest\ncity\nbeach\n")
    cli("generate", "--preset", "small", "--depth", 11, "--labels", "names", "--val-images", 3)
    message = cli("check", "--solver", "solvers/vgg11.prototxt", status=1)
    assert "images of 80 x 80, but" in message and "has images of 72 x 72" in message
    assert "'beach' as class 0, but" in message


@pytest.mark.parametrize("has_record", [True, False])
def test_a_deeper_nets_weights_are_refused_under_a_shallower_one(cli, photos, has_record):
    cli(*RUN, "--depth", 16)
    weights = shutil.copyfile(model_of("vgg16")[-1], "w.caffemodel")
    if not has_record:
        write_weights(weights, read_weights(weights))
    message = cli("predict", *model_of("vgg11"), "--weights", weights, "photos/city", status=1)
    assert "conv2_1 read from conv1_2, but here it reads from conv1_1" in message


@pytest.mark.parametrize("has_record", [True, False])
def test_auxiliary_heads_and_cut_off_ends_are_fine(cli, workshop, has_record):
    filled = 'inner_product_param { num_output: 3 weight_filler { type: "xavier" } }'
    head = layer("InnerProduct", "side", "fc6", extra=filled) + layer(
        "SoftmaxWithLoss", "side_loss", "side label"
    )
    edit("net.prototxt", "# more\n", head)
    cli("train", "--solver", "solver.prototxt")
    weights = "solver_iter_12.caffemodel"
    if not has_record:
        write_weights(weights, read_weights(weights))
    model = load_model("deploy.prototxt", weights, mean=[120], scale=0.02)
    Path("cut.prototxt").write_text(DEPLOY[: DEPLOY.index("# more")])
    cut = load_model("cut.prototxt", weights, mean=[120], scale=0.02)
    np.testing.assert_allclose(cut.features(picture(0)), model.features(picture(0)), atol=1e-6)
    with pytest.raises(InputError, match="cut off at fc6"):
        cut.predict(picture(0))


@needs_data
@pytest.mark.parametrize("wired", [True, False])
def test_googlenets_heads_are_not_taken_for_its_trunk(wired):
    nets = DATA / "caffe/nets"
    training = read_net(nets / "places205_googlenet_train_val.prototxt")
    graph = build_graph(training, "net", messages.State(phase="TRAIN"), lambda *_: [(3, 224, 224)])
    deploy = build_graph(read_net(nets / "places205_googlenet_deploy.prototxt"), "deploy")
    weights = {x.name: [np.empty(p.shape, np.float32) for p in x.params] for x in graph.learned}
    hidden = compare_wiring(deploy, weights, training if wired else None, "weights")
    assert len(weights) == len(deploy.learned) + 6 and deploy.learned[-1].name not in hidden


def test_pixels_and_means_of_another_range_are_refused(cli, model):
    loaded = load_model("deploy.prototxt", "init.caffemodel", mean=[120])
    image = picture(0).astype(np.float32)
    for wrong in (image / 255, image / 127.5 - 1, (image - 120) / 60):
        with pytest.raises(InputError, match="0 to 255"):
            loaded.predict(wrong)
    assert loaded.predict(image, top=1) and loaded.predict(0 * image, top=1)
    fractions = ("--mean", "0.485,0.456,0.406")
    assert "by 255" in cli("predict", *model, *fractions, "photos/val", status=1)
    assert "by 255" in cli("generate", *fractions, status=1)


def test_a_mat_mean_is_turned_by_its_symmetry():
    sky_to_ground = np.linspace(160, 90, 8)[:, None, None] + np.zeros((8, 6, 1)) + [0, 5, 9]
    for stored in (sky_to_ground, sky_to_ground.swapaxes(0, 1)):
        savemat("m.mat", {"avg": stored, "count": 1000})
        np.testing.assert_allclose(read_mean(Path("m.mat")), sky_to_ground, atol=1e-4)
    savemat("m.mat", {"image_mean": sky_to_ground.swapaxes(0, 1)})
    assert read_mean(Path("m.mat")).shape == (6, 8, 3)
    for arrays, cause in (
        ({"avg": picture(0)}, "neither axis"),
        ({"a": stored, "b": stored}, "2 are"),
    ):
        savemat("m.mat", arrays)
        with pytest.raises(InputError, match=f"{cause}.*Name the mean's array"):
            read_mean(Path("m.mat"))


@needs_data
@pytest.mark.parametrize("name", ["ilsvrc_2012_mean.mat", "ilsvrc_2012_mean_2014style.mat"])
def test_imagenets_mean_under_another_name(name):
    path = DATA / "caffe/means" / name
    savemat("m.mat", {"averageImage": list(loadmat(path).values())[-1]})
    assert np.array_equal(read_mean(Path("m.mat")), read_mean(path))


def test_import_drops_no_tensor_and_its_weights_stand_alone(cli):
    state = torch_vgg(True).state_dict()
    torch.save(state | {"classifier.8.weight": torch.ones(2, 6)}, "more.pth")
    assert "classifier.8.weight" in cli("import", "more.pth", "--out", "out", status=1)
    torch.save(state, "vgg.pth")
    cli("import", "vgg.pth", "--out", "out")
    model = alone("out/weights.caffemodel", "out/deploy.prototxt")
    assert model.size == (73, 73)
    np.testing.assert_allclose(model.mean.ravel(), [103.53, 116.28, 123.675])


def test_a_deploy_net_that_scales_its_own_input_is_not_scaled_twice(trained):
    expected = alone(trained[-1]).probabilities(picture(0))
    scaling = layer("Power", "scale", "data", "data", "power_param { scale: 0.02 }")
    edit("deploy.prototxt", "16, 16]\n", f"16, 16]\n{scaling}")
    np.testing.assert_allclose(alone(trained[-1]).probabilities(picture(0)), expected, atol=1e-5)


def test_a_softmax_on_a_cut_off_net_is_no_classifier(trained):
    Path("cut.prototxt").write_text(
        DEPLOY[: DEPLOY.index("# more")] + layer("Softmax", "prob", "fc6")
    )
    with pytest.raises(InputError, match="cut off at fc6"):
        load_model("cut.prototxt", trained[-1]).predict(picture(0))
