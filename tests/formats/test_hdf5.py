"""HDF5 snapshots and HDF5Data."""

import re
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import CAFFE, edit, layer, needs_caffe, run, snapshot, write_solver
from trainings import FP32, TIED, assert_same_training

from placesvgg_caffe import InputError, iter_lmdb, load_model, read_weights, write_weights
from placesvgg_caffe.data.fed_net import open_net
from placesvgg_caffe.net.solver import read_solver

in_hdf5 = partial(write_solver, snapshot_format="HDF5", type='"Adam"', base_lr=0.001)


def test_hdf5_snapshots_hold_what_binary_ones_do_and_resume_exactly(cli, workshop):
    start = ("--weights", "init.caffemodel")
    cli("train", "--solver", in_hdf5("binary", snapshot_format=None), *start)
    cli("train", "--solver", in_hdf5(max_iter=6), *start)
    assert "Resuming" in cli("train", "--solver", in_hdf5(), "--snapshot", "latest")
    assert np.array_equal(snapshot("solver_iter_12", ".h5"), snapshot("binary_iter_12"))
    assert load_model("solver_iter_12.caffemodel.h5").classes == ["beach", "city", "forest"]


@needs_caffe
def test_each_engine_resumes_from_the_others_hdf5(cli, workshop):
    edit("net.prototxt", "batch_size: 5", "batch_size: 7")  # so that Caffe's rewinding is harmless
    # Caffe stores a shared parameter once.
    tied = layer("InnerProduct", "one", "fc6", extra=TIED)
    tied += layer("InnerProduct", "two", "one", extra=TIED)
    edit("net.prototxt", "# more", tied + layer("EuclideanLoss", "apart", "two fc6"))
    cli("train", "--solver", write_solver("zero", max_iter=0, random_seed=0))
    for engine in ("torch", "caffe"):
        flags = ("--engine", engine, "--weights", "zero_iter_0.caffemodel", *FP32)
        cli("train", "--solver", in_hdf5(engine), *flags)
    run(
        CAFFE / "caffe",
        "train",
        "-solver",
        in_hdf5("a"),
        "-snapshot",
        "torch_iter_6.solverstate.h5",
    )
    cli("train", "--solver", in_hdf5("b"), "--snapshot", "caffe_iter_6.solverstate.h5", *FP32)
    theirs = read_weights("caffe_iter_12.caffemodel.h5")
    assert not theirs["two"][0].size
    for name in "ab":
        ours = read_weights(f"{name}_iter_12.caffemodel.h5")
        for key in ("conv1", "one", "fc8"):
            np.testing.assert_allclose(ours[key][0], theirs[key][0], atol=2e-6)
    for engine in ("torch", "caffe"):
        files = ("--model", "caffe_iter_12.caffemodel.h5", "--engine", engine)
        assert "city" in cli("predict", *files, "photos/val/city")


def test_the_order_of_layers_survives():
    names = [f"{number % 7}_{number}" for number in range(300)]
    weights = {name: [np.full((600, n % 5 + 1), n, "f4")] for n, name in enumerate(names)}
    write_weights("w.h5", weights)
    assert list(read_weights("w.h5")) == names


def test_names_that_caffe_would_misread_are_refused_before_training(cli, workshop):
    edit("net.prototxt", 'name: "conv1"', 'name: "conv1/3x3"')
    assert "names like conv1/3x3 in HDF5" in cli("train", "--solver", in_hdf5(), status=1)
    with pytest.raises(InputError, match="names like a/b"):
        write_weights("w.h5", {"a/b": [np.ones(1)]})


@pytest.mark.parametrize("length", [8, 500, -20])
def test_a_cut_off_file_is_named(length):
    write_weights("w.h5", {"fc": [np.ones((50, 50))]})
    Path("w.h5").write_bytes(Path("w.h5").read_bytes()[:length])
    with pytest.raises(InputError, match=r"w\.h5 is not a Caffe model in HDF5"):
        read_weights("w.h5")


@pytest.fixture
def tables(workshop):
    """The workshop's net on two files of finished values for each phase."""
    for split in ("train", "val"):
        _, images, labels = zip(*iter_lmdb(f"{split}_db"))
        values = (np.array(images).transpose(0, 3, 1, 2) - 120.0) * 0.02
        for number, part in enumerate((np.s_[:4], np.s_[4:])):
            with h5py.File(f"{split}{number}.h5", "w") as file:
                file["data"], file["label"] = values[part], np.array(labels, "f4")[part]
        Path(f"{split}.txt").write_text(f"{split}0.h5\r\n{split}1.h5\r\n\r\n")
    text = re.sub("transform_param {.*?}", "", Path("net.prototxt").read_text())
    text = text.replace('"Data"', '"HDF5Data"').replace("data_param", "hdf5_data_param")
    Path("net.prototxt").write_text(text.replace('_db" backend: LMDB', '.txt"'))


def test_hdf5_data_trains_as_in_caffe(cli, tables):
    assert_same_training(cli, "hdf5 data")
    with pytest.raises(InputError, match="--mean is needed"):
        load_model("ours_iter_12.caffemodel")
    assert load_model("ours_iter_12.caffemodel", mean=[120], scale=0.02).size == (16, 16)


def test_a_shuffled_epoch_has_each_row_once(tables):
    edit("net.prototxt", "batch_size: 5", "batch_size: 21 shuffle: true")
    net = open_net(read_solver(Path("solver.prototxt")).train, Path())
    first, second = (net.arrays(number, seed=0)["data"].sum((1, 2, 3)) for number in range(2))
    assert len(set(first)) == 21 and set(first) == set(second) and list(first) != list(second)


def test_hdf5_data_reaches_a_gpu(cli, tables, gpus):
    assert "GPU" in cli("train", "--solver", "solver.prototxt")


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("label", np.arange(1, 5), "outside [0, 3)"),
        ("label", np.zeros(3), "as many rows"),
        ("label", None, "has no array label"),
    ],
)
def test_faults_in_the_files_are_named(cli, tables, name, values, cause):
    with h5py.File("train0.h5", "r+") as file:
        del file[name]
        file[name if values is not None else "other"] = 0 if values is None else values
    assert cause in cli("check", "--solver", "solver.prototxt", status=1)


def test_labels_that_a_layer_changes_are_checked_after_it(cli, tables):
    for path in Path().glob("*.h5"):
        with h5py.File(path, "r+") as file:
            file["label"][...] += 1
    lowering = layer("Power", "lower", "label", "label", "power_param { shift: -1 }")
    edit("net.prototxt", "# more", lowering)
    cli("train", "--solver", "solver.prototxt")
    edit("net.prototxt", "shift: -1", "shift: -2")
    assert "layer loss got labels from -1" in cli("train", "--solver", "solver.prototxt", status=1)
