import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from helpers import DATA, needs_data, save_picture

from placesvgg_caffe.data.feed import Feed
from placesvgg_caffe.formats.dialects import FORK
from placesvgg_caffe.net import messages
from placesvgg_caffe.vgg.nets import train_val_net, vgg_net
from placesvgg_caffe.vgg.recipe import BLOCKS, PRESETS


def feed(transform, data="batch_size: 50", source="db", training=True):
    text = f'type: "Data" transform_param {{ {transform} }}'
    text += f' data_param {{ source: "{source}" backend: LMDB {data} }}'
    return Feed(text_format.Parse(text, messages.Layer()), Path(), training)


@pytest.fixture
def coordinates(cli):
    """A database of one image whose pixels hold their own row and column."""
    rows, columns = np.mgrid[:256, :256].astype(np.uint8)
    save_picture(Path("in/a/0.png"), np.dstack([rows, columns, rows]))
    cli("pack", "in", "db")


def regions(source, batches):
    """(height, width, top, left) of each crop, read from its corners."""
    found = Counter()
    for number in range(batches):
        corners = source.batch(number, seed=0).pixels[:, ::223, ::223].astype(int)
        for (top, left, _), (bottom, right, _) in zip(corners[:, 0, 0], corners[:, 1, 1]):
            found[bottom - top + 1, abs(right - left) + 1, top, min(left, right)] += 1
    return found


@needs_data
@pytest.mark.parametrize("config", ["paper", "default"])
def test_crops_are_the_forks(coordinates, config):
    with open(DATA / "fork/crops.tsv") as file:
        rows = [row for row in csv.reader(file, delimiter="\t") if row[:2] == ["9831a2b4", config]]
    recorded = {tuple(map(int, row[2:6])): int(row[6]) for row in rows}
    generated = train_val_net(vgg_net("", BLOCKS[11], PRESETS["paper"]), PRESETS["paper"], FORK)
    paper = str(generated.layer[0].transform_param)
    ours = regions(
        feed(paper if config == "paper" else "crop_size: 224 multi_scale: true fix_crop: true"), 80
    )
    assert set(ours) == set(recorded)
    assert all(abs(ours[key] - count) < 6 * count**0.5 for key, count in recorded.items())


def test_more_fix_crop_and_plain_crops(coordinates):
    places = {
        key[2:] for key in regions(feed("crop_size: 224 fix_crop: true more_fix_crop: true"), 4)
    }
    assert places == {(y, x) for y in (0, 16, 32) for x in (0, 16, 32)} | {
        (y, x) for y in (8, 24) for x in (8, 24)
    }
    assert {key[2] for key in regions(feed("crop_size: 224"), 10)} == set(range(33))
    assert set(regions(feed("crop_size: 224 multi_scale: true", training=False), 1)) == {
        (224, 224, 16, 16)
    }


def test_shuffle_starts_after_the_first_epoch(workshop):
    source = feed("", "batch_size: 21 shuffle: true", "train_db")
    epochs = [source.positions(number, seed=0) for number in range(3)]
    assert epochs[0] == sorted(epochs[1]) == sorted(epochs[2]) == list(range(21))
    assert epochs[0] != epochs[1] != epochs[2]
