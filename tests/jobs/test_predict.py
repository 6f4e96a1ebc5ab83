"""What `predict` takes and writes, and groups of classes."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, PROGRAM, evaluation, needs_data, start

from placesvgg_caffe import InputError
from placesvgg_caffe.data.groups import read_groups
from placesvgg_caffe.data.label_files import read_classes
from placesvgg_caffe.formats.spreadsheet import as_text


@pytest.fixture
def named(model):
    return [*model, "--labels", "train_db/labels.txt"]


def predicted(cli, *arguments, status=0):
    cli("predict", *arguments, "--json", "guesses.json", status=status)
    return json.loads(Path("guesses.json").read_text())


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_the_csv_is_the_json(cli, named):
    for name in ("=1+1.png", 'a "café", here.png'):
        shutil.copyfile("photos/val/city/0.png", name)
    images = ["photos/val", "=1+1.png", 'a "café", here.png']
    entries = predicted(cli, *named, *images, "--csv", "out.csv", "--top", 2)
    header, *rows = rows_of("out.csv")
    assert ",".join(header) == "image,name1,label1,probability1,name2,label2,probability2"
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert [row[0] for row in rows] == [e["image"].replace("=", "'=") for e in entries]
    for row, entry in zip(rows, entries):
        second = entry["predictions"][1]
        assert row[4:6] == [second["name"], str(second["label"])]
        assert float(row[6]) == pytest.approx(second["probability"], abs=1e-6)
    assert cli("predict", *named, "photos/val", "--csv", "-").count("photos/val/") == 6


def test_only_cells_that_would_change_are_escaped():
    for cell in ("=A1", "+x", "-x", "@x", " =x", "007", "1e5", "1/2", "MAR1", "TRUE", "1" * 16):
        assert as_text(cell) == f"'{cell}"
    for cell in ("beach", "12", "a-b", "2024/photo.jpg", "001.jpg", "market", "may", "it's"):
        assert as_text(cell) == cell


def test_lists_and_databases_give_what_their_photographs_give(cli, named):
    cli("pack", "photos/val", "db", "--size", 21, "--no-shuffle")
    expected = predicted(cli, *named, "photos/val")
    Path("plain.txt").write_text("\r\n".join(entry["image"] for entry in expected))
    Path("labelled.txt").write_text("".join(f"{entry['image']} 0\n" for entry in expected))
    for source in ("plain.txt", "labelled.txt", "db"):
        for ours, theirs in zip(predicted(cli, *named, source), expected, strict=True):
            assert ours["image"].endswith(theirs["image"].removeprefix("photos/val/"))
            assert ours["predictions"] == [pytest.approx(p) for p in theirs["predictions"]]


def test_a_corrupt_photograph_costs_only_itself(cli, named):
    expected = predicted(cli, *named, "photos/val")
    Path("photos/val/city/00.jpg").write_bytes(b"\xff\xd8 nothing")
    assert "00.jpg" in cli("predict", *named, "photos/val", "--csv", "out.csv", status=1)
    assert len(rows_of("out.csv")) == 7
    for flags, status in (([], 1), (["--skip-bad"], 0)):
        found = predicted(cli, *named, "photos/val", *flags, status=status)
        assert [entry["image"] for entry in found] == [entry["image"] for entry in expected]
        assert found[-1]["predictions"] == [pytest.approx(p) for p in expected[-1]["predictions"]]
    cli("predict", *named, "photos/val/city/00.jpg", "--skip-bad", "--csv", "out.csv", status=1)
    assert len(rows_of("out.csv")) == 7


def test_groups_sum_their_classes(cli, named):
    Path("groups.csv").write_text("class,group\r\nBeach,out of town\r\ncity,town\r\n")
    flags = (*named, "--groups", "groups.csv")
    assert "no group for forest" in cli("predict", *flags, "photos/val", status=1)
    with open("groups.csv", "a") as file:
        file.write("forest,out of town\r\nmoon,far\r\n")
    scores = evaluation(cli, *named, "--data", "photos/val")["scores"]
    summed = np.stack([scores[:, 0] + scores[:, 2], scores[:, 1]], 1)
    found = evaluation(cli, *flags, "--data", "photos/val")
    np.testing.assert_allclose(found["scores"], summed, atol=1e-6)
    assert found["top1"] == pytest.approx(100 * np.mean(summed.argmax(1) == [0, 0, 1, 1, 0, 0]))
    guesses = predicted(cli, *flags, "photos/val/beach/0.png")[0]["predictions"]
    assert {guess["name"]: guess["probability"] for guess in guesses} == pytest.approx(
        dict(zip(("out of town", "town"), summed[0])), abs=1e-5
    )


@needs_data
def test_places365s_indoor_and_outdoor():
    lists = DATA / "lists/places365"
    classes = read_classes(lists / "categories_places365.txt", 365)
    for names in (classes, None):
        groups = read_groups(lists / "IO_places365.txt", names, 365)
        assert groups.names == ["indoor", "outdoor"]
        assert groups.of_class[[classes.index("kitchen"), classes.index("beach")]].tolist() == [
            0,
            1,
        ]


def test_a_closed_pipe_does_not_cost_the_file(named):
    command = [*PROGRAM, "predict", *named, "photos/val", "--csv", "out.csv"]
    process = start(*command, stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.wait() == 0 and len(rows_of("out.csv")) == 7


def test_a_third_column_is_not_taken_for_part_of_a_group():
    Path("groups.csv").write_text("beach,outdoor,checked\n")
    with pytest.raises(InputError, match="two columns"):
        read_groups(Path("groups.csv"), ["beach"], 1)
