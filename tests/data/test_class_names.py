"""A class keeps its name and number."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import RUN_11, class_folders, edit, evaluation, model_of, results
from hypothesis import given
from hypothesis import strategies as st

from placesvgg_caffe import InputError, load_model, read_weights, write_weights
from placesvgg_caffe.data.classes import class_name, numbers_of
from placesvgg_caffe.data.label_files import read_classes, write_classes

CLASSES = ["beach", "city", "forest"]


@pytest.mark.parametrize(
    "text",
    [
        "name\nbeach\ncity\nforest",
        'Class Name\r\nbeach,\r\n"city"\r\nforest\r\n',
        "# my scenes\nbeach\ncity\nforest",
        "1 beach\n2 city\n3 forest",
        "1. beach\n2. city\n3. forest",
        "0 - beach\n1 - city\n2 - forest",
        "beach: 0\nforest: 2\ncity: 1",
        "city=1\nbeach=0\nforest=2",
        '{"id2label": {"0": "beach", "1": "city", "2": "forest"}, "size": 3}',
        "id,name\n1,beach\n2,city\n3,forest",
        "forest 3\nbeach 1\ncity 2",
        '["beach", "city", "forest"]',
        '[\n  "beach",\n  "city",\n  "forest"\n]\n',
        '{"1": "city", "0": "beach", "2": "forest"}',
        '{"city": 1, "beach": 0, "forest": 2}',
        "{0: 'beach',\n 1: 'city',\n 2: 'forest'}",
    ],
)
def test_ways_of_writing_three_names(text):
    Path("labels").write_text(text)
    assert read_classes(Path("labels")) == read_classes(Path("labels"), outputs=3) == CLASSES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("beach\nforest", "2 names for 3 outputs"),
        ("beach\n\nforest", "2 names for 3 outputs"),
        ("My holiday\nbeach\ncity\nforest", "4 names for 3 outputs"),
        ("1 city\n2 forest", "2 names for 3 outputs"),
        ("beach 0\nforest 2", "no name has the number 1"),
        ("beach 0\ncity 1\nforest 3", "no name has the number 2"),
        ("beach 0\ncity 1\nforest 1", "1 is given twice"),
        ("beach 0\ncity\nforest 2", "but not: city"),
        ("beach\ncity 1\nforest 2", "header or class 0"),
        ('["beach", "city",, "forest"]', "not valid"),
        ("id,name,indoor\n0,beach,2\n1,city,1\n2,forest,0", "more columns"),
        (",id,name\n0,0,beach\n1,1,city\n2,2,forest", "more columns"),
        ('{"classes": ["beach"]}', "list of names"),
    ],
)
def test_a_file_that_would_shift_the_names_is_refused(text, cause):
    Path("labels").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_classes(Path("labels"), outputs=3)


def test_names_that_repeat_or_end_in_numbers():
    for text, names in (
        ("crane 0\nswan 1\ncrane 2", ["crane", "swan", "crane"]),
        ("0 Class 1\n1 Class 2", ["Class 1", "Class 2"]),
        ('{"0": ["n01440764", "tench"]}', ["n01440764 tench"]),
        ("route 66\narea 51", ["route 66", "area 51"]),
    ):
        Path("labels").write_text(text)
        assert read_classes(Path("labels")) == names


@given(
    st.lists(
        st.sampled_from(["name", "0 forest", "1 home", "sea 0", "sky 1", "2", "# 1"])
        | st.text('ab01 ,;"[]{}#:\n/é', min_size=1)
        .map(class_name)
        .filter(lambda s: s and s == class_name(s)),
        min_size=1,
        max_size=4,
    )
)
def test_our_own_file_reads_back(names):
    write_classes(Path("labels"), names)
    assert read_classes(Path("labels")) == names


def test_folders_whose_names_start_with_numbers(cli):
    class_folders(Path("photos"), ["0 forest", "1 home"], each=5)
    cli(*RUN_11)
    Path("typed").write_text("0 forest\n1 home\n")
    for labels in ((), ("--labels", "typed"), ("--labels", "run/data/val_lmdb/labels.txt")):
        found = evaluation(cli, *model_of(), "--data", "photos", "--split", "val", *labels)
        assert found["top1"] == results()["vgg11"]["top1"]


def write_list(name, numbers, folder="photos/val"):
    paths = sorted(Path(folder).glob("*/*"))
    Path(name).write_text("".join(f"{path} {numbers[path.parent.name]}\n" for path in paths))


@pytest.mark.parametrize("numbers", [(2, 0, 1), (1, 2, 3)])
def test_a_list_follows_the_classes_that_its_paths_show(cli, trained, numbers):
    write_list("list", dict(zip(CLASSES, numbers)))
    cli("pack", "list", "db", "--size", 16)
    for source in ("list", "db"):
        assert evaluation(cli, *trained, "--data", source)["top1"] == 100
    Path("photos/val/city").rename("photos/val/town")
    edit("list", "city", "town")
    assert "numbered otherwise" in cli("evaluate", *trained, "--data", "list", status=1)


def test_where_the_paths_show_no_class_the_numbers_stand(cli, trained):
    for name, other in zip(CLASSES, "zyx"):
        shutil.copytree(f"photos/val/{name}", f"others/{other}")
    for numbers, expected in (((0, 1, 2), 100), ((1, 2, 0), 0)):
        write_list("list", dict(zip("zyx", numbers)), "others")
        assert evaluation(cli, *trained, "--data", "list")["top1"] == expected


def test_lists_that_are_numbered_differently_do_not_pass_check(cli, workshop):
    for split, numbers in (("train", (0, 1, 2)), ("val", (1, 0, 2))):
        write_list("list", dict(zip(CLASSES, numbers)), f"photos/{split}")
        cli("pack", "list", f"{split}_db", "--size", 16, "--overwrite")
    assert "Number both lists alike" in cli("check", "--solver", "solver.prototxt", status=1)


def test_a_few_folders_on_many_unnamed_outputs_are_refused(cli, model):
    edit("deploy.prototxt", "num_output: 3", "num_output: 11")
    weights = read_weights("init.caffemodel")
    write_weights(
        "init.caffemodel",
        weights | {"fc8": [blob[[0, 1, 2] * 3 + [0, 1]] for blob in weights["fc8"]]},
    )
    for data in (("photos/val",), ("photos/train",), ("photos", "--split", "val"), ("val_db",)):
        assert "11 unnamed outputs" in cli("evaluate", *model, "--data", *data, status=1)
    evaluate = ("evaluate", *model, "--data", "val_db", "--labels")
    assert "3 names for 11 outputs" in cli(*evaluate, "val_db/labels.txt", status=1)
    Path("numbered").write_text("beach 0\ncity 1\nforest 2")
    cli(*evaluate, "numbered")


def test_a_flat_list_has_the_names_of_its_training_list(cli, trained):
    numbers = {"beach": 2, "city": 0, "forest": 1}
    write_list("train.txt", numbers, "photos/train")
    Path("flat").mkdir()
    paths = sorted(Path("photos/val").glob("*/*"))
    copies = [shutil.copyfile(path, f"flat/{n}.png") for n, path in enumerate(paths)]
    Path("val.txt").write_text(
        "".join(f"{c} {numbers[p.parent.name]}\n" for c, p in zip(copies, paths))
    )
    cli("pack", "val.txt", "db", "--size", 16)
    for source in ("val.txt", "db"):
        assert evaluation(cli, *trained, "--data", source)["top1"] == 100


def test_weights_keep_the_names_that_their_lists_paths_showed(cli, workshop):
    for split in ("train", "val"):
        write_list("list", {"beach": 2, "city": 0, "forest": 1}, f"photos/{split}")
        cli("pack", "list", f"{split}_db", "--size", 16, "--overwrite")
    cli("train", "--solver", "solver.prototxt", "--weights", "init.caffemodel")
    files = ("deploy.prototxt", "solver_iter_12.caffemodel")
    assert load_model(*files).classes == ["city", "forest", "beach"]
    stated = {"format": 1, "mean": [120], "classes": ["Stadt", "Wald", "Strand"]}
    Path("deploy.json").write_text(json.dumps(stated))
    assert load_model(*files).classes == stated["classes"]
    Path("deploy.json").write_text(json.dumps(stated | {"classes": CLASSES}))
    with pytest.raises(InputError, match="'city' as class 0"):
        load_model(*files)


def test_imagenets_folders_are_found_in_its_words():
    words = ["n01440764 tench, Tinca tinca", "n01443537 goldfish"]
    assert numbers_of(["n01443537", "n01440764"], words, "folders") == [1, 0]
