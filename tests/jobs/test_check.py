from pathlib import Path

import numpy as np
import pytest
from helpers import add_randomness, class_folders, edit, write_solver

from placesvgg_caffe import read_weights, write_weights
from placesvgg_caffe.formats.mean import write_mean

CHECK = ("check", "--solver", "solver.prototxt")


def test_a_sound_run(cli, workshop):
    out = cli(*CHECK)
    for fact in (
        "5 x 4 x 16 x 16",
        "Parameters: 4,275",
        "Memory: ",
        "Effective batch: 10 ",
        "Epochs: 5.7",
        "No errors",
    ):
        assert fact in out
    assert "Warning" not in out and not Path("solver.log").exists()


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("net", "num_output: 3", "num_output: 2", "outside [0, 2)"),
        ("net", "mean_value: 120", 'mean_file: "mean.npy"', "is 9 x 9 x 3, but the images"),
        ("net", "scale: 0.02", "crop_size: 17", "crop_size 17 is larger than the 16 x 16"),
        ("net", 'type: "xavier"', "std: 0.01", "never learn: fc6, fc8"),
        ("net", "train_db", "nowhere", "nowhere does not exist"),
        ("solver", 'prefix: "solver"', 'prefix: "net.prototxt/a"', "snapshot folder"),
        ("solver", '"step"', '"stpe"', "must be one of"),
        ("solver", "net.prototxt", "deploy.prototxt", "no loss layer"),
    ],
)
def test_errors(cli, workshop, command, file, old, new, cause):
    np.save("mean.npy", np.ones((3, 9, 9)))
    edit(f"{file}.prototxt", old, new)
    assert cause in cli(command, *CHECK[1:], status=1)
    assert not any(Path().glob("*_iter_*"))


@pytest.mark.parametrize("foreign", [False, True])
def test_one_based_labels_get_a_hint(cli, workshop, foreign):
    Path("list").write_text("".join(f"beach/0.png {1 + n % 3}\n" for n in range(9)))
    cli("pack", "list", "train_db", "--root", "photos/val", "--size", 16, "--overwrite")
    if foreign:
        Path("train_db/pack.json").unlink()
    assert "1-based" in cli(*CHECK, status=1)


def test_databases_that_number_their_classes_differently(cli, workshop):
    cli(
        "pack",
        class_folders(Path("other"), ["beach", "forest"], 3),
        "val_db",
        "--size",
        16,
        "--overwrite",
    )
    assert "label 1 is 'city' in train_db but 'forest' in val_db" in cli(*CHECK, status=1)
    cli("pack", "other", "val_db", "--size", 16, "--overwrite", "--labels", "train_db/labels.txt")
    cli(*CHECK)


def test_fields_that_a_caffe_rejects(cli, workshop):
    add_randomness()
    write_solver(type='"SGD"')
    assert "fork rejects type" in cli(*CHECK, "--dialect", "fork", status=1)
    assert "multi_scale" in cli(*CHECK, "--dialect", "bvlc", status=1)


def test_warnings(cli, workshop):
    assert "misses 3. Set test_iter: 2" in cli(
        "check", "--solver", write_solver("few", test_iter=1)
    )
    assert "repeats 3" in cli("check", "--solver", write_solver("many", test_iter=3))
    cli("pack", "photos/train", "train_db", "--size", 16, "--no-shuffle", "--overwrite")
    edit("net.prototxt", "} # TEST", "mirror: true }")
    log = cli("train", *CHECK[1:])
    assert "sorted by class" in log and "mirror: true in the TEST" in log


def test_the_papers_vgg11_starts_alive_but_its_vgg16_needs_a_transplant(cli):
    cli("pack", class_folders(Path("photos"), each=1), "db")
    cli("pack", class_folders(Path("others"), each=1, seed=1), "val")
    cli("generate", "--train-db", "db", "--val-db", "val", "--mean", "100,110,120", "--gpus", 1)
    assert "Warning" not in cli("check", "--solver", "solvers/vgg11.prototxt")
    out = cli("check", "--solver", "solvers/vgg16.prototxt")
    assert "signal dies" in out and "transplant" in out and "Effective batch: 256 " in out


def test_training_accounts_for_every_layer_of_its_weights(cli, workshop):
    weights = read_weights("init.caffemodel")
    write_weights("part", {"conv1": weights["conv1"], "extra": weights["fc8"]})
    log = cli("train", *CHECK[1:], "--weights", "part")
    assert "Copied: conv1\n" in log and "Fresh: fc6, fc8\n" in log and "Unused: extra\n" in log
    write_weights("none", {"extra": weights["fc8"]})
    assert "no layer of none" in cli("train", *CHECK[1:], "--weights", "none", status=1)
    write_weights("odd", {"fc6": weights["fc8"]})
    assert "layer fc6 has blobs of 3 x 16" in cli("train", *CHECK[1:], "--weights", "odd", status=1)


@pytest.mark.parametrize("name", ["mean.npy", "channels.binaryproto"])
def test_a_mean_that_caffe_aborts_on(cli, workshop, name):
    np.save("mean.npy", np.full((3, 16, 16), 100))
    write_mean(Path("channels.binaryproto"), np.full((1, 1, 3), 100))
    edit("net.prototxt", "mean_value: 120", f'mean_file: "{name}"')
    cli(*CHECK)
    assert f"Caffe aborts on the mean_file {name}" in cli(*CHECK, "--dialect", "bvlc", status=1)
    edit("net.prototxt", name, "train_db/mean.binaryproto")
    cli(*CHECK, "--dialect", "bvlc")


@pytest.mark.parametrize(
    ("line", "read_as"),
    [
        ("city/0.png 1\r", None),
        ("city/0.png 1.0", None),
        ("city/0.png 0.1e+01", "the label 0"),
        ("city/0.png\t1", "the label 0"),
        ("city/0.png  1", "'photos/train/city/0.png '"),
        ("\ncity/0.png 1", "'photos/train/'"),
    ],
)
def test_a_list_that_caffe_reads_otherwise(cli, workshop, line, read_as):
    Path("list").write_bytes(f"beach/0.png 0\n{line}\n".encode())
    source = 'source: "list" root_folder: "photos/train/" new_height: 16 new_width: 16'
    edit(
        "net.prototxt",
        'data_param { source: "train_db" backend: LMDB',
        f"image_data_param {{ {source}",
    )
    Path("net.prototxt").write_text(
        Path("net.prototxt").read_text().replace('"Data"', '"ImageData"', 1)
    )
    cli(*CHECK)
    said = cli(*CHECK, "--dialect", "bvlc", status=int(bool(read_as)))
    assert read_as is None or ("line 2 of list" in said and read_as in said)
