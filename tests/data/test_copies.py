"""No trained image counts as validation."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    RUN_11,
    class_folders,
    edit,
    evaluation,
    model_of,
    picture,
    results,
    save_picture,
)

from placesvgg_caffe import iter_lmdb
from placesvgg_caffe.data.sources import read_images


def pixels(database):
    return {image.tobytes() for _, image, _ in iter_lmdb(database)}


def names(database):
    return sorted(key.partition("_")[2] for key, _, _ in iter_lmdb(database))


@pytest.fixture
def leaking():
    class_folders(Path("photos/train"), each=4)
    class_folders(Path("photos/val"), each=2, seed=1)
    for name in ("beach", "city"):
        shutil.copyfile("photos/train/city/0.png", f"photos/val/{name}/again.png")


def test_copies_are_left_out_of_validation_by_every_command(cli, leaking):
    assert "2 of the 8 held-out images" in cli(*RUN_11)
    assert results()["vgg11"]["images"] == 6
    for data in (("photos", "--split", "val"), ("photos/val",)):
        assert evaluation(cli, *model_of(), "--data", *data)["images"] == 6


def test_copies_in_packed_databases_are_left_out_too(cli, leaking):
    shutil.copytree("photos/val", "elsewhere")
    for source, split in (("photos/train", "train"), ("elsewhere", "val")):
        cli("pack", source, f"packed/{split}_lmdb", "--size", 72)
    assert "2 of the 8 held-out images" in cli(*RUN_11, "--data", "packed")
    assert results()["vgg11"]["images"] == 6 and len(names("packed/val_lmdb")) == 8
    shutil.copytree("packed/train_lmdb", "packed/val_lmdb", dirs_exist_ok=True)
    assert "12 of the 12" in cli(*RUN_11, "--data", "packed", status=1)


def test_a_validation_set_of_copies_is_refused(cli):
    shutil.copytree(class_folders(Path("photos/train")), "photos/val")
    assert "12 of the 12 held-out images" in cli(*RUN_11, status=1)
    assert not Path("run").exists()


def test_a_published_split_stays_as_published(cli, model):
    classes = [f"room{n}" for n in range(67)]
    class_folders(Path("mit/Images"), classes, each=2)
    for number, name in enumerate(("TrainImages.txt", "TestImages.txt")):
        Path("mit", name).write_text("".join(f"{room}/{number}.png\n" for room in classes))
    shutil.copyfile("mit/Images/room3/0.png", "mit/Images/room3/1.png")
    said = cli("pack", "mit", "db", "--split", "val", "--size", 8)
    assert "1 of the 67 held-out images" in said and "published" in said and len(names("db")) == 67


@pytest.mark.parametrize("copied", [range(0, 30, 3), range(30)])
def test_copies_stay_on_one_side_of_our_split(cli, copied):
    paths = sorted(class_folders(Path("photos"), each=10).glob("*/*"))
    for number in copied:
        shutil.copyfile(paths[number], paths[number].with_name(f"copy of {number}.png"))
    for split in ("train", "val"):
        cli("pack", "photos", split, "--split", split, "--size", 16)
    assert not pixels("train") & pixels("val")
    assert len(names("train") + names("val")) == 30 + len(copied)
    assert np.bincount(read_images(Path("photos"), split="val").labels).min() >= 2


def test_later_commands_mean_the_runs_split(cli, photos):
    cli(*RUN_11, "--seed", 3)
    held_out = names("run/data/val_lmdb")
    cli("pack", "photos", "db", "--split", "val", "--size", 72)
    assert names("db") == held_out
    assert "less 3 that were held out" in cli("evaluate", *model_of(), "--data", "photos")
    # Even with the weights alone, after photographs were added and renamed.
    weights = shutil.copyfile(model_of()[-1], "w.caffemodel")
    for number in range(8):
        save_picture(Path(f"photos/city/new{number}.png"), picture(number))
    Path("photos", held_out[0]).rename("photos/beach/renamed.png")
    flags = (*model_of(), "--weights", weights)
    cli("features", *flags, "--data", "photos", "--split", "val", "--out", "f.npz")
    assert sorted(np.load("f.npz")["names"]) == ["beach/renamed.png", *held_out[1:]]
    cli("pack", "photos", "db", "--split", "val", "--size", 72, "--overwrite")
    assert "may hold images that" in cli("evaluate", *flags, "--data", "db", status=1)


def test_one_database_for_both_is_reported(cli, workshop):
    shutil.copytree("train_db", "copy_db")
    edit("net.prototxt", "val_db", "copy_db")
    assert "both training (train_db) and testing (copy_db)" in cli(
        "check", "--solver", "solver.prototxt"
    )


def test_a_run_whose_net_was_edited_to_train_on_its_validation_set(cli, photos):
    cli(*RUN_11)
    edit("run/models/vgg11/train_val.prototxt", "train_lmdb", "val_lmdb")
    assert "3 of the run's validation images" in cli(*RUN_11, status=1)


def test_weights_that_saw_a_whole_folder_are_not_validated_on_a_fifth_of_it(cli, trained):
    fifth = ("--data", "photos/train", "--split", "val")
    assert "was trained on" in cli("evaluate", *trained, *fifth, status=1)
    assert "was trained on" in cli("reproduce", *trained, *fifth[:2], "--out", "run", status=1)
    cli("pack", "photos/train", "val_db", "--split", "val", "--size", 16, "--overwrite")
    assert "was trained on" in cli("evaluate", *trained, "--data", "val_db", status=1)
    assert "3 of the 3 test images are used for both" in cli("check", "--solver", "solver.prototxt")


def test_fine_tuning_on_the_same_folder_keeps_its_split(cli, photos):
    cli(*RUN_11)
    for number in range(8):
        save_picture(Path(f"photos/beach/new{number}.png"), picture(number))
    cli("reproduce", *model_of(), "--data", "photos", "--out", "tuned", "--stretch", 0.05)
    assert names("tuned/data/val_lmdb") == names("run/data/val_lmdb")


def test_lists_with_a_root_are_compared_too(cli, trained):
    for name in ("train.txt", "val.txt"):
        Path(name).write_text("beach/0.png 0\ncity/0.png 1\n")
    listed = ("--data", "val.txt", "--root", "photos/train")
    assert "2 of the 2 held-out" in cli("evaluate", *trained, *listed, status=1)
    assert "2 x 16" in cli("features", *trained, *listed, "--out", "f.npz")
