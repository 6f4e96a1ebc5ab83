"""Each form in which people hold a model gives the scores of its deploy file."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    BODY,
    CAFFE,
    DEPLOY,
    ROOT,
    TRAIN_VAL,
    edit,
    graph_of,
    layer,
    needs_caffe,
    picture,
    random_weights,
    run,
    save_picture,
    torch_vgg,
    write_solver,
)
from stock_layers import SETTINGS, write_case
from stored_files import stored_layer, write_stored

from placesvgg_caffe import InputError, load_model, read_weights, write_weights
from placesvgg_caffe.formats.mean import write_mean
from placesvgg_caffe.model import hub
from placesvgg_caffe.net.building import build_graph
from placesvgg_caffe.net.passes import as_it_ran
from placesvgg_caffe.net.stored import read_stored_net
from placesvgg_caffe.net.text import read_net

IMAGE = picture(0)
AS_TRAINED = {"mean": [120], "scale": 0.02, "size": 16}
AUXILIARY = layer("InnerProduct", "side", "pool1", extra="inner_product_param { num_output: 3 }")
AUXILIARY += layer("SoftmaxWithLoss", "aux", "side label", extra="loss_weight: 0.3")
DEEPER = layer("InnerProduct", "extra", "fc6", extra="inner_product_param { num_output: 256 }")
DEEPER += AUXILIARY.replace("pool1", "extra")


def scores(*files, **keywords):
    with load_model(*files, **keywords) as model:
        return model.probabilities(IMAGE[..., : model.channels])


@pytest.fixture
def expected():
    Path("deploy.prototxt").write_text(DEPLOY)
    write_weights("w.caffemodel", random_weights(graph_of(DEPLOY)))
    return scores("deploy.prototxt", "w.caffemodel", **AS_TRAINED)


def source(kind, settings, transform="transform_param { mean_value: 120 scale: 0.02 }"):
    return layer(kind, "data", "", extra=f'top: "label" {settings} {transform}')


LOSS = layer("SoftmaxWithLoss", "loss", "fc8 label")
LISTED = source("ImageData", 'image_data_param { source: "" new_height: 16 new_width: 16 }')
STAGED = (
    LISTED.replace('top: "label"', 'top: "label" include { stage: "train" }')
    + BODY
    + layer("SoftmaxWithLoss", "loss", "fc8 label", extra='exclude { stage: "deploy" }')
    + layer("Softmax", "softmax", "fc8", extra='include { stage: "deploy" }')
)
MEMORY = "memory_data_param { batch_size: 2 channels: 3 height: 16 width: 16 }"
DUMMY = "dummy_data_param { shape { dim: [4, 3, 16, 16] } shape { dim: 4 } }"
NETS = {
    "list": (LISTED + BODY + LOSS, {}),
    "database": (TRAIN_VAL, {"size": 16}),
    "accuracy alone": (LISTED + BODY + layer("Accuracy", "top1", "fc8 label"), {}),
    "a head at the end": (LISTED + BODY + LOSS + AUXILIARY, {}),
    "a deeper, lighter head": (LISTED + BODY + LOSS + DEEPER, {}),
    "a foreign loss": (LISTED + BODY + layer("CenterLoss", "centres", "fc6 label") + LOSS, {}),
    "training only": (LISTED.replace("image_d", "include { phase: TRAIN } image_d") + BODY, {}),
    "stages": (STAGED, {}),
    "labels first": (layer("Data", "y", "") + LISTED + BODY + LOSS.replace("label", "y"), {}),
    "tables": (source("HDF5Data", "", "") + BODY + LOSS, AS_TRAINED),
    "python": (source("Python", 'python_param { module: "x" }', "") + BODY + LOSS, AS_TRAINED),
    "memory": (source("MemoryData", MEMORY) + BODY + layer("ArgMax", "best", "fc8"), {}),
    "dummy": (source("DummyData", DUMMY, "") + BODY + LOSS, AS_TRAINED),
    "one image": (
        DEPLOY + layer("Reshape", "row", "prob", extra="reshape_param { shape { dim: [1, 3] } }"),
        AS_TRAINED,
    ),
}


@pytest.mark.parametrize("name", NETS)
def test_any_net_gives_its_deploy_nets_scores(cli, expected, name):
    text, keywords = NETS[name]
    Path("net.prototxt").write_text(text)
    heads = {"extra": [np.ones((256, 16)), np.ones(256)], "side": [np.ones((3, 256)), np.ones(3)]}
    heads = {key: blobs for key, blobs in heads.items() if f'"{key}"' in text}
    write_weights("w.caffemodel", read_weights("w.caffemodel") | heads)
    np.testing.assert_allclose(scores("net.prototxt", "w.caffemodel", **keywords), expected, 1e-5)
    flags = [f"--{key}={np.ravel(value)[0]}" for key, value in keywords.items()]
    cli("import", "net.prototxt", "--weights", "w.caffemodel", "--out", "model", *flags)
    np.testing.assert_allclose(scores("model"), expected, rtol=1e-5)


def test_what_no_file_says_is_asked_for(expected):
    Path("net.prototxt").write_text(TRAIN_VAL)
    with pytest.raises(InputError, match="--size is needed"):
        load_model("net.prototxt", "w.caffemodel")
    Path("net.prototxt").write_text(NETS["tables"][0])
    with pytest.raises(InputError, match="--mean is needed"):
        load_model("net.prototxt", "w.caffemodel", size=16)
    with pytest.raises(InputError, match=r"needs its caffemodel as --weights.*w\.caffemodel"):
        load_model("net.prototxt")


def test_a_train_val_takes_its_size_from_a_database_above_it(workshop, tmp_path, monkeypatch):
    Path("models/mine").mkdir(parents=True)
    shutil.move("net.prototxt", "models/mine")
    monkeypatch.chdir("models")
    assert load_model("mine/net.prototxt", tmp_path / "init.caffemodel").size == (16, 16)


def test_a_power_layer_of_the_train_val_leaves_its_scale_alone(expected):
    doubling = layer("Power", "twice", "data", "data", "power_param { scale: 2 }")
    Path("net.prototxt").write_text(LISTED + doubling + BODY + LOSS)
    assert load_model("net.prototxt", "w.caffemodel").scale == 0.02


def test_a_folders_training_net_may_have_any_name_if_it_is_the_only_one(expected):
    Path("scenes_train_test.prototxt").write_text(TRAIN_VAL)
    assert np.array_equal(scores("."), expected)
    Path("scenes_train_test_v2.prototxt").write_text(TRAIN_VAL)
    with pytest.raises(InputError, match="--scale is needed"):
        load_model(".", mean=[120])


def test_the_mean_and_the_names_may_be_given_as_values(expected):
    keywords = AS_TRAINED | {"mean": np.full((3, 16, 16), 120), "labels": ("a", "b", "c")}
    assert np.array_equal(scores("w.caffemodel", **keywords), expected)
    assert load_model("w.caffemodel", **keywords).classes == ["a", "b", "c"]


def test_the_test_layer_may_differ_from_training_but_the_weights_may_not(trained):
    edit("net.prototxt", "mean_value: 120 scale: 0.02 } # TEST", "mean_value: 90 scale: 0.02 }")
    assert load_model("net.prototxt", trained[-1]).mean.item() == 90
    edit("net.prototxt", "mean_value: 120", "mean_value: 90")
    with pytest.raises(InputError, match=r"trained with the mean 120, but net\.prototxt has"):
        load_model("net.prototxt", trained[-1])


def test_constant_dummy_data_follows_the_number_of_images(expected):
    filled = "dummy_data_param { shape { dim: [1, 16] } data_filler { value: 2 } }"
    added = layer("DummyData", "two", "", extra=filled) + layer("Eltwise", "sum", "fc6 two")
    Path("a.prototxt").write_text(DEPLOY.replace("# more", added))
    added = layer("Power", "sum", "fc6", extra="power_param { shift: 2 }")
    Path("b.prototxt").write_text(DEPLOY.replace("# more", added))
    for name in "ab":
        edit(f"{name}.prototxt", 'bottom: "fc6" top: "fc8"', 'bottom: "sum" top: "fc8"')
    first, second = (scores(f"{name}.prototxt", "w.caffemodel", **AS_TRAINED) for name in "ab")
    assert np.array_equal(first, second) and not np.allclose(first, expected)


def test_a_net_that_ends_in_a_map_gives_that_map(cli, workshop):
    Path("map.prototxt").write_text(DEPLOY[: DEPLOY.index('layer { name: "fc6"')])
    files = ("--model", "map.prototxt", "--weights", "init.caffemodel", "--mean", 120)
    assert "6 x 256 values of pool1" in cli(
        "features", *files, "--data", "val_db", "--out", "f.npz"
    )
    cli("import", *files[1:], "--out", "model")
    assert "not in class scores" in cli("predict", "--model", "model", "photos", status=1)


def test_a_cut_off_net_is_still_none_after_import(cli, trained):
    Path("cut.prototxt").write_text(DEPLOY[: DEPLOY.index("# more")])
    assert "no class scores" in cli("import", "cut.prototxt", *trained[2:], "--out", "model")
    assert "is cut off at fc6" in cli("predict", "--model", "model", "photos", status=1)


# Snapshots


SNAPSHOT = ROOT / "tests/fixtures/snapshot"


def test_caffes_snapshot_alone_scores_without_dropout_or_batch_statistics():
    """Caffe 1.0 trained the folder's net, which has both, and two heads."""
    weights = SNAPSHOT / "snapshot_iter_12.caffemodel"
    alone = scores(weights, size=16)
    assert np.array_equal(alone, scores(SNAPSHOT / "train_val.prototxt", weights, size=16))
    names = [item.name for item in load_model(weights, size=16)._model.net.layer]
    assert names == ["conv1", "bn", "relu1", "pool1", "fc6", "relu6", "drop6", "fc8", "prob"]
    with pytest.raises(InputError, match="--size is needed"):
        load_model(weights)


@needs_caffe
def test_every_stock_setting_is_read_back_from_caffes_snapshot(tmp_path):
    cases = [write_case(tmp_path / f"{k}{seed}", k, seed) for k in SETTINGS for seed in range(4)]
    saving = "caffe.Net(f + '/net.prototxt', caffe.TEST).save(f + '/saved')"
    script = f"import caffe, sys\nfor f in sys.argv[1:]: {saving}"
    run(CAFFE / "python", "-c", script, *(case.folder for case in cases))
    for case in cases:
        written = read_net(case.folder / "net.prototxt").layer[-1]
        stored = as_it_ran(read_stored_net(case.folder / "saved")).layer[-1]
        kind = build_graph(read_net(case.folder / "net.prototxt"), "net").layers[-1].kind
        assert kind.settings_of(stored) == kind.settings_of(written), case.folder


def test_our_own_snapshot_alone_knows_everything(cli, trained):
    model = load_model("solver_iter_12.caffemodel")
    assert model.classes == ["beach", "city", "forest"]
    assert np.array_equal(model.probabilities(IMAGE), scores(*trained[1::2]))
    timing = cli("time", "--model", "solver_iter_12.caffemodel", "--iterations", 1)
    assert "fc8\tforward" in timing


def test_weights_without_a_net_take_the_deploy_file_beside_them(expected):
    assert np.array_equal(scores("w.caffemodel", **AS_TRAINED), expected)
    Path("deploy.prototxt").unlink()
    with pytest.raises(InputError, match="holds weights but no net"):
        load_model("w.caffemodel")


def fork_snapshot(*middle):
    rng = np.random.default_rng(0)
    convolution = (106, [(1, 4), (2, 0), (4, 16)])
    weight = rng.normal(0, 0.001, (4, 3, 16, 16)).astype(np.float32)
    cropped = (100, [(3, 16), (11, 1)])  # with the fork's multi_scale
    write_stored(
        "fork.caffemodel",
        stored_layer("Data", "data", None, cropped),
        stored_layer("Convolution", "conv", "data", convolution, blobs=[weight]),
        *middle,
    )
    return load_model("fork.caffemodel", size=16)


@pytest.mark.parametrize("number", [137, 41, 8000])
def test_a_forks_own_block_is_found_under_any_number(number):
    blobs = [np.full((1, 4), value, np.float32) for value in (2, 1, 0.5, 3)]
    model = fork_snapshot(stored_layer("BN", "bn", "conv", (number, [(4, 1.0)]), blobs=blobs))
    below, above = (model.features(IMAGE, blob, 1) for blob in ("conv", "bn"))
    np.testing.assert_allclose(above, (below - 0.5) / np.sqrt(3 + 1) * 2 + 1, rtol=1e-5)


def test_a_field_that_forks_read_differently_is_not_guessed_at():
    """It is ceil_mode in some and round_mode, which means the opposite, in others."""
    pooling = stored_layer("Pooling", "pool", "conv", (121, [(2, 1), (13, 1)]))
    garbled = stored_layer("Scale", "scale", "pool", (142, b"\xff\xff"))
    with pytest.raises(InputError, match=r"(?s)number 13 of Pooling.*in scale.*prototxt"):
        fork_snapshot(pooling, garbled)
    assert read_weights("fork.caffemodel")["conv"][0].shape == (4, 3, 16, 16)


@pytest.mark.parametrize(("code", "kind"), [(0, "<f8"), (1, "<f4"), (2, "<f2")])
def test_nvcaffes_raw_blobs_are_read(code, kind):
    blob = [(7, [(1, 2), (1, 2)]), (10, code), (12, np.array([1, -2, 0.5, 4], kind).tobytes())]
    write_stored("raw", stored_layer("InnerProduct", "fc", "data", (7, blob), (145, code)))
    assert read_weights("raw")["fc"][0].tolist() == [[1, -2], [0.5, 4]]


@pytest.mark.parametrize("is_early", [False, True])
def test_five_blobs_make_a_batch_norm_nvcaffes(cli, expected, is_early):
    relu = 'layer { name: "relu1"'
    edit("deploy.prototxt", relu, layer("BatchNorm", "bn", "conv1", "conv1") + relu)
    mean, variance, scale, bias = np.random.default_rng(0).uniform(0.5, 2, (4, 4)).astype("f4")
    blobs = [mean, variance, np.ones(1), scale, bias]
    if is_early:
        blobs = [blob.reshape(1, -1, 1, 1) for blob in (scale, bias, mean, variance, np.zeros(1))]
    weights = read_weights("w.caffemodel")
    write_weights("nv.caffemodel", {"conv1": weights["conv1"], "bn": blobs} | weights)
    found = scores("deploy.prototxt", "nv.caffemodel", **AS_TRAINED)
    factor = scale / np.sqrt(variance + 1e-5)
    kernels, shifts = weights["conv1"]
    weights["conv1"] = [kernels * factor[:, None, None, None], (shifts - mean) * factor + bias]
    write_weights("w.caffemodel", weights)
    Path("plain.prototxt").write_text(DEPLOY)
    np.testing.assert_allclose(found, scores("plain.prototxt", "w.caffemodel", **AS_TRAINED), 1e-4)


# Folders


@pytest.fixture
def job(expected):
    """As DIGITS leaves it: the data set's files lie in a job of their own."""
    model, data = Path("jobs/model"), Path("jobs/data")
    for folder in (model, data):
        folder.mkdir(parents=True)
    shutil.copyfile("deploy.prototxt", model / "deploy.prototxt")
    text = TRAIN_VAL.replace(
        "mean_value: 120", 'crop_size: 16 mean_file: "/gone/data/m.binaryproto"'
    )
    (model / "train_val.prototxt").write_text(text.replace('source: "', 'source: "/gone/data/'))
    write_mean(data / "m.binaryproto", np.full((20, 20, 3), 120, np.float32))
    (data / "labels.txt").write_text("0\n1\nCandy Box")
    shutil.copyfile("w.caffemodel", model / "snapshot_iter_1000.caffemodel")
    write_weights(model / "snapshot_iter_900.caffemodel", random_weights(graph_of(DEPLOY), 1))
    return model


def test_a_digits_job_gives_its_latest_snapshot_mean_and_labels(cli, job):
    expected = scores("deploy.prototxt", "w.caffemodel", **AS_TRAINED | {"size": 20})
    assert np.array_equal(scores(job), expected)
    cli("import", job, "--out", "imported")
    cli("import", job, "--out", "imported", "--overwrite")
    shutil.rmtree("jobs")
    assert load_model("imported").classes == ["0", "1", "Candy Box"]
    assert np.array_equal(scores("imported"), expected)
    names = {path.name for path in Path("imported").iterdir()}
    assert names == {"deploy.prototxt", "deploy.json", "weights.caffemodel", "mean.binaryproto"}


def test_a_mean_that_lies_in_a_job_counts_only_if_the_net_does_not_say(job):
    write_mean(job / "mean.binaryproto", np.full((24, 24, 3), 99, np.float32))
    edit(job / "train_val.prototxt", 'mean_file: "/gone/data/m.binaryproto"', "")
    model = load_model(job)
    assert (model.mean.item(), model.size) == (0, (24, 24))
    (job / "train_val.prototxt").unlink()
    assert load_model(job).mean.mean() == 99


def test_a_folder_that_leaves_a_doubt_is_refused(cli, job):
    assert "is an input" in cli("import", job, "--out", job, "--overwrite", status=1)
    shutil.copyfile("w.caffemodel", job / "best.caffemodel")
    with pytest.raises(InputError, match="holds several models"):
        load_model(job)
    (job / "labels.txt").write_text("a\nb\nc\nd\n")
    with pytest.raises(InputError, match="4 names for 3 outputs"):
        load_model(job, job / "best.caffemodel")


def test_every_command_takes_a_folder(cli, workshop):
    cli("train", "--solver", write_solver(snapshot_prefix='"job/snapshot"'))
    shutil.copyfile("net.prototxt", "job/train_val.prototxt")
    model = ("--model", "job")
    assert "city" in cli("predict", *model, "photos/val/city")
    assert "Top-1" in cli("evaluate", *model, "--data", "val_db")
    cli("features", *model, "--data", "val_db", "--out", "f.npz")
    cli("transfer", *model, "--data", "photos", "--svm-c", 1)
    cli("export", *model, "--out", "m.pt2")
    assert "accuracy = " in cli("test", *model, "--iterations", 1)
    cli("time", *model, "--iterations", 1)
    cli("reproduce", *model, "--data", "photos", "--out", "run", "--stretch", 0.05)
    assert "city" in cli("predict", "--model", "run", "photos/val/city")
    assert "top1 = " in cli("test", "--model", "run", "--iterations", 1)


def test_a_name_is_fetched_once(cli, monkeypatch):
    import torch

    torch.save(torch_vgg(batch_norm=False).state_dict(), "vgg.pth")
    asked = []
    monkeypatch.setattr(hub, "download", lambda n: asked.append(n) or Path("vgg.pth"))
    photo = save_picture(Path("photo.png"), IMAGE)
    first = cli("predict", "--model", "someone/vgg.v1", photo)
    assert first.startswith(cli("predict", "--model", "someone/vgg.v1", photo))
    assert asked == ["someone/vgg.v1"]
    assert "placesvgg import" in cli("predict", "--model", "vgg.pth", photo, status=1)
