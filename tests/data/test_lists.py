"""List files, class folders and the layouts of the real data sets."""

import shutil
import unicodedata
from pathlib import Path

import pytest
from helpers import DATA, class_folders, needs_data, picture, save_picture
from hypothesis import given
from hypothesis import strategies as st

from placesvgg_caffe import InputError
from placesvgg_caffe.data.label_files import read_classes
from placesvgg_caffe.data.layouts import find_data_set
from placesvgg_caffe.data.lists import read_list
from placesvgg_caffe.data.sources import read_images

PART = st.text("abcXYZ019 _-'é景,()", min_size=1, max_size=8).filter(lambda s: s == s.strip(" ,"))
ENTRIES = st.lists(
    st.tuples(st.builds("{}/{}.jpg".format, PART, PART), st.integers(0, 999)),
    min_size=1,
    max_size=5,
)


@given(
    ENTRIES,
    st.sampled_from(
        [
            "{} {}",
            "{}\t{}",
            "{},{}",
            "{}, {}",
            "{};{}",
            "{}   {} ",
            '"{}","{}"',
            "/{} {}",
            "./{} {:.6e}",
            " {},{},",
        ]
    ),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n,\n"]),
    st.sampled_from(
        [
            "",
            "\ufeff",
            "path label\n",
            "\ufefffile,class\n",
            "# made from a.jpg 3\n",
            "My scenes\n\nimage id\n",
        ]
    ),
    st.booleans(),
    st.booleans(),
)
def test_every_way_of_saving_a_list_reads_the_same(entries, line, ending, top, final, backslashes):
    text = top + ending.join(line.format(*entry) for entry in entries) + ending * final
    Path("list").write_bytes((text.replace("/", "\\") if backslashes else text).encode())
    found = read_list(Path("list"))
    assert list(zip(found.names, found.labels)) == entries


@pytest.mark.parametrize(
    "bad",
    ["b.jpg abc", "b.jpg 2.7", "b.jpg -1", "b.jpg", "b.jpg nan", "3 b.jpg", "b.jpg 99999999999"],
)
@pytest.mark.parametrize("number", [1, 3])
def test_a_bad_label_is_an_error_with_its_line(bad, number):
    lines = ["a.jpg 0", ""]
    lines.insert(number - 1, bad)
    Path("list").write_text("\n".join(lines))
    with pytest.raises(InputError, match=f"list, line {number}:"):
        read_list(Path("list"))


def test_swapped_columns_are_named():
    Path("list").write_text("label,path\n0,a/b.jpg\n")
    with pytest.raises(InputError, match="line 2: the label comes first"):
        read_list(Path("list"))


def test_names_are_found_in_either_unicode_form_and_as_absolute_paths():
    decomposed = unicodedata.normalize("NFD", "café.png")
    files = [save_picture(Path("root") / name, picture(0)) for name in (decomposed, "b.png")]
    Path("list").write_text(f"café.png 0\n{files[1].absolute()} 1\n")
    found = read_list(Path("list"), Path("root/")).present()
    assert all(found.path(n).samefile(file) for n, file in enumerate(files))


def test_class_folders_ignore_clutter():
    class_folders(Path("set"), each=1)
    for name in (
        ".DS_Store",
        "city/Thumbs.db",
        "city/._0.png",
        "__MACOSX/city/._0.png",
        "city/notes.txt",
        "README",
    ):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_text("clutter")
    save_picture(Path("set/city/2019/LOUD.JPG"), picture(0))
    shutil.copyfile("set/beach/0.png", "set/beach/no_extension")
    found = read_images(Path("set"))
    assert found.classes == ["beach", "city", "forest"] and found.labels.tolist() == [0, 0, 1, 1, 2]


def test_a_validation_folder_that_lacks_a_class_keeps_the_numbers():
    class_folders(Path("set/train"), each=1)
    class_folders(Path("set/val"), ["forest"], each=1, seed=1)
    assert read_images(Path("set/val")).labels.tolist() == [2]
    class_folders(Path("set/val"), ["swamp"], each=1)
    with pytest.raises(InputError, match="swamp"):
        read_images(Path("set/val"))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("/b/bakery/shop 1\r\n/a/abbey 0\r\n", ["abbey", "bakery/shop"]),
        ('name,id\n"sea, open",1\nsky,0', ["sky", "sea, open"]),
        ("0 sky\n1 open sea\n", ["sky", "open sea"]),
        ("zone 0\nzone 1\n", ["zone 0", "zone 1"]),
        ("\ufeffsky\n\nsea\n", ["sky", "sea"]),
    ],
)
def test_class_name_files(text, names):
    Path("labels").write_text(text)
    assert read_classes(Path("labels")) == names


def places205(folder):
    """Two classes, with an index that is not in sorted order."""
    images = folder / "data/vision/torralba/deeplearning/images256"
    class_folders(images, ["a/abbey", "b/bakery/shop"], each=2)
    lists = folder / "trainvalsplit_places205"
    lists.mkdir()
    for number, split in enumerate(("train", "val")):
        (lists / f"{split}_places205.csv").write_text(
            f"a/abbey/{number}.png 1\nb/bakery/shop/{number}.png 0\n"
        )
    return images


@pytest.mark.parametrize("with_index", [True, False])
def test_places205_layout(with_index):
    images = places205(Path("set"))
    if with_index:
        Path("set/categoryIndex_places205.csv").write_text("/b/bakery/shop 0\n/a/abbey 1\n")
        assert read_images(images).labels.tolist() == [1, 1, 0, 0]
    for found in (
        read_images(Path("set"), split="val"),
        read_images(Path("set/trainvalsplit_places205/val_places205.csv")),
    ):
        assert (found.present().classes, found.labels.tolist()) == (
            ["bakery/shop", "abbey"],
            [1, 0],
        )


def test_places365_layout():
    class_folders(Path("set/data_256"), ["a/alley", "b/barn"], each=1)
    save_picture(Path("set/val_256/v.png"), picture(0))
    Path("set/places365_train_standard.txt").write_text("/a/alley/0.png 0\n/b/barn/0.png 1\n")
    Path("set/places365_val.txt").write_text("v.png 1\n")
    Path("set/categories_places365.txt").write_text("/a/alley 0\n/b/barn 1")
    (split,) = find_data_set(Path("set")).splits
    assert (len(split.train.present()), split.test.present().classes) == (2, ["alley", "barn"])
    with pytest.raises(InputError, match="--split"):
        read_images(Path("set"))


@needs_data
@pytest.mark.parametrize(
    ("name", "images", "classes"),
    [
        ("mit67/TrainImages.txt", 5360, 67),
        ("mit67/TestImages.txt", 1340, 67),
        ("sun397/Training_01.txt", 19850, 397),
        ("sun397/Testing_01.txt", 19850, 397),
        ("places365/places365_val.txt", 36500, 365),
    ],
)
def test_the_data_sets_own_lists(name, images, classes):
    found = read_images(DATA / "lists" / name)
    assert (len(found), len(found.classes), len(set(found.labels))) == (images, classes, classes)


@needs_data
def test_the_places205_index_keeps_its_order():
    names = read_classes(DATA / "lists/places205/categoryIndex_places205.csv")
    assert (
        len(names) == 205 and names != sorted(names) and names[13] == "apartment_building/outdoor"
    )
