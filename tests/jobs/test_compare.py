import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import RUN_11, class_folders, edit, picture, results, save_picture
from scipy import stats

from placesvgg_caffe.jobs.compare.paired import difference
from placesvgg_caffe.jobs.run.roster import Roster
from placesvgg_caffe.jobs.run.settings import differing

pytestmark = pytest.mark.usefixtures("photos")


def table(cli, *runs):
    cli("compare", *runs, "--out", "table.csv")
    with open("table.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def settings_of(rows):
    titles = list(rows[0])
    titles = titles[titles.index("Recipe") + 1 : titles.index("Seeds")]
    return {title: [row[title] for row in rows] for title in titles}


def test_it_has_only_the_settings_that_differ_as_they_were_trained(cli):
    cli(*RUN_11, "--seed", 0, 1)
    cli(*RUN_11, "--out", "edited", "--no-mirror", "--prepare")
    edit("edited/solvers/vgg11.prototxt", "display: 1", "display: 2")
    net = Path("edited/models/vgg11/train_val.prototxt")
    net.write_text(net.read_text().replace("dropout_ratio: 0.5", "dropout_ratio: 0.1"))
    cli(*RUN_11, "--out", "edited", "--no-mirror")
    edit("edited/solvers/vgg11.prototxt", "momentum: 0.9", "momentum: 0.1")  # never trained
    rows = table(cli, "run", "edited")
    assert settings_of(rows) == {
        "mirror": ["True", "False"],
        "drop6, drop7 dropout_ratio": ["0.5", "0.1"],
    }
    first, second = (results(run)["vgg11"] for run in ("run", "edited"))
    assert float(rows[0]["Top-1 spread"]) == pytest.approx(first["spread"]["top1"], abs=1e-3)
    assert float(rows[1]["Gain"]) == pytest.approx(second["top1"] - first["top1"], abs=1e-3)
    assert [(row["Seeds"], row["Against"]) for row in rows] == [("2", ""), ("1", "run")]


def test_a_recipe_and_a_stretch_each_take_one_column(cli):
    cli(*RUN_11)
    cli(*RUN_11, "--recipe", "modern", "--stretch", 0.001, "--out", "modern")
    rows = table(cli, "run", "modern")
    assert settings_of(rows) == {"stretch": ["0.002", "0.001"]}
    assert [row["Recipe"].partition(",")[0] for row in rows] == ["paper", "modern"]


def test_images_are_paired_by_what_they_are_and_others_stand_apart(cli):
    for split in ("train", "val"):
        cli("pack", "photos", f"packed/{split}_lmdb", "--split", split, "--size", 72, "--seed", 1)
    for seed, path in enumerate(sorted(Path("photos").rglob("*.png"))):  # others, of those names
        save_picture("elsewhere" / path, picture(seed) // 4)
    cli(*RUN_11)
    cli(*RUN_11, "--data", "packed", "--out", "shuffled")
    shutil.rmtree("packed")
    cli(*RUN_11, "--data", "elsewhere/photos", "--out", "other")
    rows = table(cli, "run", "other", "shuffled")
    assert [(row["Run"], row["Against"], bool(row["p"])) for row in rows] == [
        ("run", "", False),
        ("shuffled", "run", True),
        ("other", "", False),
    ]
    assert rows[0]["Images"] == rows[1]["Images"] != rows[2]["Images"]
    assert "cannot be compared" in cli("compare", "run", "other")


def test_names_stay_text_in_every_form_and_edits_are_never_replaced(cli):
    name = "=a_b|<i>&%"
    cli(*RUN_11, "--out", name)
    written = {
        "t.csv": f"'{name}",
        "t.md": r"=a_b\|\<i>\&%",
        "t.tex": r"=a\_b\textbar{}\textless{}i\textgreater{}\&\%",
        "t.html": "=a_b|&lt;i&gt;&amp;%",
    }
    for file, text in written.items():
        for _ in range(2):
            cli("compare", name, "--out", file)
        assert text in Path(file).read_text()
        edit(file, "Model", "Net")
        assert "is not" in cli("compare", name, "--out", file, status=1)


def test_what_cannot_be_compared_is_named(cli):
    cli(*RUN_11, "--prepare")
    assert "no figures" in cli("compare", "run", status=1)
    assert "not a run" in cli("compare", "photos", status=1)
    assert "twice" in cli("compare", "run", "photos/../run", status=1)
    assert ".tex" in cli("compare", "run", "--out", "t.pdf", status=1)


def test_one_seed_each_is_mcnemars_exact_test():
    ours, theirs = np.random.default_rng(0).random((2, 1, 200)) < [[[0.6]], [[0.5]]]
    wins, losses = (ours & ~theirs).sum(), (theirs & ~ours).sum()
    assert difference(ours, theirs).p == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)
    assert difference(ours, ours) == (0, 1)


@pytest.mark.parametrize("luck", [0, 0.03])
def test_equal_settings_differ_by_chance_as_often_as_p_says(luck):
    """However much a seed's luck moves all images together."""
    rng = np.random.default_rng(1)

    def trial():
        ease = rng.random(800)
        sides = rng.random((2, 3, 800)) < ease + rng.normal(0, luck, (2, 3, 1))
        return difference(*sides).p

    assert 0.02 < np.mean([trial() < 0.05 for _ in range(600)]) < 0.08


def test_a_roster_orders_any_packing_alike():
    names, colours = np.array(["b", "c", "a"]), np.array([10.0, 20, 30])
    ours, theirs = Roster(names, colours), Roster(names[::-1], colours + 1)
    assert ours.matches(theirs) and not ours.matches(Roster(names, colours + 40))
    assert list(ours.images[ours.order]) == list(theirs.images[theirs.order])


def test_a_new_layer_is_one_difference():
    plain = {"order of layers": "1"}
    longer = {"order of layers": "2", "norm layer": "LRN", "norm alpha": "1"}
    assert differing([plain, longer]) == ["norm layer"]
    assert differing([plain, longer, longer | {"norm alpha": "2"}]) == ["norm layer", "norm alpha"]


def test_other_labels_under_the_same_names_are_a_difference(cli):
    class_folders(Path("split/val"), each=2, seed=1)
    shutil.copytree("photos", "split/train")
    cli(*RUN_11, "--data", "split")
    first, second = (Path("split/train", name, "0.png") for name in ("beach", "city"))
    pictures = second.read_bytes(), first.read_bytes()
    for path, content in zip((first, second), pictures):
        path.write_bytes(content)
    cli(*RUN_11, "--data", "split", "--out", "noisy")
    assert list(settings_of(table(cli, "run", "noisy"))) == ["training set"]
