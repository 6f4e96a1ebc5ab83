"""Published nets and solvers of many kinds, unedited."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, class_folders, needs_caffe, needs_data, picture, random_weights

from placesvgg_caffe import InputError, load_model, write_weights
from placesvgg_caffe.net.building import build_graph
from placesvgg_caffe.net.deploying import find_deploy
from placesvgg_caffe.net.text import read_net

pytestmark = needs_data
ZOO, TRAINED = DATA / "caffe/zoo", DATA / "caffe/trained"
WHOLE_IMAGES = {"cifar10_full": (3, 32, 32), "lenet": (1, 28, 28), "simplenet": (3, 32, 32)}


@needs_caffe
def test_each_net_scores_as_its_import_does_in_caffe(cli):
    nets = [path for path in sorted(ZOO.glob("*/*.prototxt")) if "solver" not in path.name]
    assert len(nets) == 15
    for path in {path.parent: path for path in nets}.values():  # a train_val where there is one
        net = read_net(path)
        deploy = find_deploy(net, "net", [x.name for x in net.layer if x.param])
        side = deploy.source.transform_param.crop_size
        shape = deploy.stated_shape or (1, *WHOLE_IMAGES.get(path.parent.name, (3, side, side)))
        write_weights("w", random_weights(build_graph(deploy.with_input(shape[1:]), ""), pixels=60))
        flags = {"mean": 110, "scale": 1, "size": shape[2]}
        stated = [f"--{key}={value}" for key, value in flags.items()]
        cli("import", path, "--weights", "w", *stated, "--out", "stock", "--overwrite")
        image = picture(0)[..., : shape[1]]
        ours = load_model(path, "w", **flags | {"mean": [110]}).features(image, views=1)
        with load_model("stock", engine="caffe") as model:
            theirs = model.features(image, views=1)
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * theirs.max(), err_msg=str(path))


def test_each_form_of_a_trained_model_scores_alike():
    lenet, cifar = TRAINED / "lenet_v1", TRAINED / "cifar100_quick"
    weights, image = lenet / "lenet_iter_10000.caffemodel", picture(0)[..., :1]
    expected = load_model(lenet / "lenet.prototxt", weights).probabilities(image)
    for files in ([weights], [lenet], [lenet / "lenet_train_test.prototxt", weights]):
        assert np.array_equal(load_model(*files, size=28).probabilities(image), expected)
    weights = cifar / "cifar100_quick_iter_4000.caffemodel"
    assert load_model(weights, mean=[0], size=32).class_count == 20
    with pytest.raises(InputError, match="layer ip2 has blobs of"):
        load_model(cifar / "cifar100_quick.prototxt", weights, mean=[0])


def test_lenets_solvers_train_where_they_lie(cli):
    shutil.copytree(ZOO / "lenet", "lenet", copy_function=shutil.copyfile)
    for seed, split in enumerate(("train", "test")):
        photos = class_folders(Path(split), seed=seed)
        cli("pack", photos, f"examples/mnist/mnist_{split}_lmdb", "--size", 28, "--gray")
    for solver in Path("lenet").glob("*solver*"):
        solver.write_text(re.sub(r"(max|test)_iter: \d+", r"\1_iter: 2", solver.read_text()))
        assert "Optimization Done." in cli("train", "--solver", solver)
