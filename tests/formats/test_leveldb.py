"""LevelDBs are read as LMDBs are, and left as they were."""

import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    CAFFE,
    contents,
    edit,
    evaluation,
    needs,
    needs_caffe,
    run,
    snapshot,
    write_solver,
)

from placesvgg_caffe import iter_lmdb
from placesvgg_caffe.formats.database import open_database

try:
    import plyvel
except ImportError:
    plyvel = None
pytestmark = needs(plyvel, "the leveldb extra is absent")


@pytest.fixture
def levels(workshop):
    """The workshop's databases as LevelDBs, part in tables and part still in the log."""
    for split in ("train", "val"):
        source = open_database(Path(f"{split}_db"))
        with plyvel.DB(f"{split}_level", create_if_missing=True) as database:
            for key, datum in map(source.read, range(len(source))):
                database.put(key.encode(), datum.SerializeToString())
                if key.startswith("00000003"):
                    database.compact_range()
    text = Path("net.prototxt").read_text().replace('_db" backend: LMDB', '_level"')
    Path("net_level.prototxt").write_text(text)
    return write_solver("level", net='"net_level.prototxt"', random_seed=0)


def test_it_trains_on_two_ranks_and_scores_like_an_lmdb(cli, levels, model):
    before = contents("train_level") | contents("val_level")
    for solver in (levels, write_solver(random_seed=0)):
        cli("train", "--solver", solver, "--ranks", 2)
    assert np.array_equal(snapshot("level_iter_12"), snapshot("solver_iter_12"))
    first, second = (evaluation(cli, *model, "--data", name) for name in ("val_level", "val_db"))
    assert np.array_equal(first["scores"], second["scores"])
    assert contents("train_level") | contents("val_level") == before


@needs_caffe
def test_caffes_own_is_read(cli, workshop):
    Path("list.txt").write_text("city/0.png 1\nforest/1.png 2\n")
    size = ("-resize_height=9", "-resize_width=14", "-gray")
    run(CAFFE / "convert_imageset", "-backend=leveldb", *size, "photos/val/", "list.txt", "level")
    cli("pack", "list.txt", "ours", "--root", "photos/val", "--size=9x14", "--gray", "--no-shuffle")
    for theirs, ours in zip(iter_lmdb("level"), iter_lmdb("ours"), strict=True):
        assert theirs[::2] == ours[::2] and ours[1].shape == (9, 14, 1)
        assert np.abs(theirs[1] - ours[1].astype(int)).max() <= 1


def test_another_backend_than_the_layer_says_is_read_but_named(cli, workshop):
    edit("net.prototxt", "backend: LMDB", "")
    check = ("check", "--solver", "solver.prototxt")
    assert "unless the layer says 'backend: LMDB'" in cli(*check)
    assert "backend: LMDB" in cli(*check, "--dialect", "bvlc", status=1)


def test_damage_is_named(cli, levels):
    table = next(Path("train_level").glob("*.ldb"))
    table.write_bytes(b"x" * 200 + table.read_bytes()[200:])
    assert "train_level is damaged" in cli("check", "--solver", levels, status=1)


def test_without_the_extra_only_caffe_can_read_it(cli, levels, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "plyvel", None)
    advice = "pip install 'placesvgg-caffe[leveldb]'"
    assert advice in cli("evaluate", *model, "--data", "val_level", status=1)
    assert advice in cli("train", "--solver", levels, status=1)
    assert "Not checked" in cli("check", "--solver", levels, "--dialect", "bvlc")


def test_an_open_database_that_was_moved_is_found_in_its_new_place(levels):
    earlier = open_database(Path("train_level"))
    Path("train_level").rename("moved")
    assert open_database(Path("moved")).read(0) == earlier.read(0)
