"""Data sets are read as people download them."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import RUN_11, class_folders, picture, results, save_picture

from placesvgg_caffe import InputError
from placesvgg_caffe.data.layouts import find_data_set
from placesvgg_caffe.data.sources import read_images

CLASSES = ["beach", "city", "forest"]


def build(*places):
    """Each place gets class folders or, if it ends in /*, photographs in no class."""
    for seed, place in enumerate(places):
        if place.endswith("/*"):
            for number in range(3):
                save_picture(Path("set", place[:-1], f"{number}.png"), picture([seed, number]))
        elif place.endswith(".txt"):
            Path("set", place).parent.mkdir(parents=True, exist_ok=True)
            Path("set", place).write_text("notes")
        else:
            class_folders(Path("set", place), each=5, seed=seed)


def found(split=None, path="set"):
    """The places that the images come from, their number, and whether each has its class."""
    images = read_images(Path(path), split=split).present()
    paths = [Path(os.path.relpath(name, "set")) for name in images.paths()]
    assert images.classes == CLASSES
    assert [path.parent.name for path in paths] == [CLASSES[label] for label in images.labels]
    return {str(path.parent.parent) for path in paths}, len(paths)


@pytest.mark.parametrize(
    "places",
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred/*"),
        ("train", "eval"),
        ("trn", "vld", "tst"),
        ("TRAIN", "Validation", "Test"),
        ("TrainingSet", "testset"),
        ("Training Data", "Testing Data"),
        ("train2017", "val2017", "annotations/a.txt"),
        ("archive/archive/train", "archive/archive/val", "archive/README.txt"),
        ("data/train/images", "data/valid/images", "data/train/labels/a.txt"),
        ("train", "test", "val/*"),
        ("train", "val", "train_augmented", "samples/*"),
    ],
    ids=" ".join,
)
def test_split_folders(places):
    build(*places)
    assert (found("train"), found("val")) == (({places[0]}, 15), ({places[1]}, 15))
    assert found(path=f"set/{places[1]}") == found("val")
    with pytest.raises(InputError, match="--split"):
        found()


@pytest.mark.parametrize(
    "places",
    [
        ("download",),
        ("scenes/scenes", "__MACOSX/scenes/*"),
        ("images", "labels/a.txt"),
        (".", "annotations/a.txt"),
        ("train",),
        ("train", "test/*"),
        ("Train", "test/unknown/*"),
        ("seg_train/seg_train", "seg_pred/seg_pred/*"),
        ("train", "inbox/*"),
        ("train", "test/all/*"),
        ("train", "test/1/*"),
    ],
    ids=" ".join,
)
def test_class_folders_with_no_split_of_their_own(places):
    build(*places)
    assert [found(split) for split in (None, "train", "val")] == [
        ({places[0]}, n) for n in (15, 12, 3)
    ]


@pytest.mark.parametrize(
    "places",
    [
        ("bus/*", "car/*", "train/*"),
        ("a/user/*", "b/user/*", "c/user/*"),
        ("test_tube/*", "train_station/*"),
        ("beach/*", "train_station/platform/*", "train_station/hall/*"),
        tuple(f"{name}/{time}/*" for name in CLASSES for time in ("day", "night")),
    ],
    ids=" ".join,
)
def test_classes_that_only_look_like_something_else(places):
    build(*places)
    assert read_images(Path("set")).classes == sorted({place.split("/")[0] for place in places})


@pytest.mark.parametrize(
    ("places", "cause"),
    [
        (("images/*", "labels/a.txt"), "no class folder"),
        (("pics/*", "annotations/a.txt"), "other files in annotations/"),
        (("images/*", "masks/*"), "do not look like classes"),
        (("train/*", "test/*"), "no class folders"),
        (("fold1", "fold2", "fold3", "fold4"), "either could be the classes"),
        (("dataset", "test/*"), "do not look like classes"),
        ((".", "seg_pred/*"), "has seg_pred/ among"),
        ((".", "test"), "has test/ among"),
        ((".", "flowers"), "has flowers/ among"),
        (("scenes/train", "scenes/val", "samples/*"), "has scenes/ among"),
        (("train", "prueba"), "could be a training set, or one class"),
        (("train1", "train2", "val"), "could be the training set"),
    ],
)
def test_an_ambiguous_folder_says_why(cli, places, cause):
    build(*places)
    assert cause in cli(*RUN_11, "--data", "set", status=1)
    assert not Path("run").exists()


def write_list(name, place, line, header=""):
    paths = sorted(Path("set", place).glob("*/*"))
    fields = [
        {
            "index": n,
            "whole": p.absolute(),
            "path": p.relative_to(Path("set", place)),
            "name": p.parent.name,
        }
        for n, p in enumerate(paths)
    ]
    lines = [line.format(**f, label=CLASSES.index(f["name"]), place=place) for f in fields]
    Path("set", name).parent.mkdir(exist_ok=True)
    Path("set", name).write_text(header + "\n".join(lines))


@pytest.mark.parametrize(
    ("line", "header"),
    [
        ("{place}/{path} {label}", ""),
        ("{path} {label}", ""),
        ("{path},{name}", "filename,classname\n"),
        ("{path}\t{name}", ""),
        ("{index},{place}/{path},{label}", ",path,label\n"),
        ("{index},{place}/{path},{label}", ",0,1\n"),
        ('{index};"{path}";"{name}"', "id;file;class\n"),
        ("{index},{place}/{path}", ",path\n"),
        ("{whole} {label}", ""),
        ("{whole}", ""),
    ],
)
@pytest.mark.parametrize(
    "lists", [("train.txt", "val.txt"), ("meta/Train.CSV", "meta/TEST_list.csv")]
)
def test_lists(line, header, lists):
    places = ("pictures/train", "pictures/val" if "val" in lists[1] else "pictures/test")
    build(*places)
    for name, place in zip(lists, places):
        write_list(name, place, line, header)
    if "/" not in lists[0]:  # beside folders that are a split themselves, those would be read
        assert "train.txt beside val.txt" in read_layout()
    assert (found("train"), found("val")) == (({places[0]}, 15), ({places[1]}, 15))


def read_layout():
    return find_data_set(Path("set")).layout


def test_miniplaces(cli):
    class_folders(Path("set/images/train"), ["b/beach", "c/city/old", "f/forest"], each=2)
    build("images/val/*", "images/test/*")
    numbers = {"b/beach": 1, "c/city/old": 2, "f/forest": 0}
    train = [f"train/{name}/{n}.png {label}" for name, label in numbers.items() for n in range(3)]
    Path("set/train.txt").write_text("\n".join(train))
    Path("set/val.txt").write_text("".join(f"val/{n}.png {n}\n" for n in range(3)))
    Path("set/test.txt").write_text("".join(f"test/{n}.png\n" for n in range(3)))
    assert "3 of the 9 images" in cli(*RUN_11, "--data", "set", status=1)
    said = cli(*RUN_11, "--data", "set", "--skip-bad")
    assert "train.txt beside val.txt" in said and "6 training and 3 validation" in said
    assert Path("run/data/val_lmdb/labels.txt").read_text() == "forest\nbeach\ncity/old\n"


def test_flat_folders_with_one_list_of_names():
    build("train/*", "test/*")
    Path("set/train.csv").write_text("image,scene\n0.png,living room\n1.png,0 sea\n2.png,zone 1\n")
    Path("set/test.csv").write_text("image\n0.png\n")
    images = read_images(Path("set"))
    assert images.classes == ["0 sea", "living room", "zone 1"] and images.root == Path("set/train")
    Path("set/test.csv").write_text("0.png,-1\n1.png,-1\n")
    assert len(read_images(Path("set"))) == 3
    Path("set/train.csv").write_text("0.png,sea\n1.png,Sea\n")
    with pytest.raises(InputError, match="Spell them alike"):
        read_images(Path("set"))
    Path("set/train.csv").write_text("0.png,sea,4\n")
    with pytest.raises(InputError, match="more than one column"):
        read_images(Path("set"))


@pytest.mark.parametrize("out", ["photos/run", "photos/runs/first", "photos"])
def test_a_run_inside_its_data_is_no_class(cli, photos, out):
    Path(out).mkdir(parents=True, exist_ok=True)
    said = cli(*RUN_11, "--out", out)
    assert "12 training images in 3 classes: beach (4), city (4), forest (4)" in said
    assert "Training" not in cli(*RUN_11, "--out", out) and results(out)["vgg11"]["images"] == 3
    assert read_images(Path("photos")).classes == CLASSES


def test_every_command_reads_the_same_layout(cli, model):
    shutil.rmtree("photos")
    build("a/seg_train/seg_train", "a/seg_test/seg_test", "a/seg_pred/seg_pred/*")
    for command in (
        ("pack", "set", "db", "--split", "val"),
        ("evaluate", *model, "--data", "set", "--split", "val"),
        ("features", *model, "--data", "set", "--split", "val", "--out", "f.npz"),
        ("transfer", *model, "--data", "set"),
        (*RUN_11, "--data", "set", "--dry-run"),
    ):
        said = cli(*command)
        assert "seg_train/ beside seg_test/" in said and "Left out: set/a/seg_pred" in said
        assert "in 3 classes: beach (5), city (5), forest (5)" in said
    assert "3 x 16" in cli("features", *model, "--data", "set/a/seg_pred", "--out", "f.npz")


def test_a_held_out_part_may_spell_its_classes_otherwise():
    class_folders(Path("set/train"), ["Living Room", "sea"], each=1)
    class_folders(Path("set/test"), ["living_room", "SEA"], each=1, seed=1)
    assert read_images(Path("set"), split="val").labels.tolist() == [1, 0]


def test_numbered_folders_go_with_a_numbered_list():
    class_folders(Path("set/train"), ["1", "2", "5"], each=1)
    build("test/*")
    Path("set/test.txt").write_text("0.png 5\n1.png 1\n")
    assert read_images(Path("set"), split="val").labels.tolist() == [2, 0]
