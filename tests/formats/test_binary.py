"""Caffemodels, solver states, means and databases."""

import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import (
    CAFFE,
    DATA,
    DEPLOY,
    PROGRAM,
    graph_of,
    needs_caffe,
    needs_data,
    picture,
    random_weights,
    run,
)
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.io import savemat

from placesvgg_caffe import InputError, iter_lmdb, read_weights, write_weights
from placesvgg_caffe.data.images import to_datum
from placesvgg_caffe.formats import database
from placesvgg_caffe.formats.mean import parse_mean, per_channel, read_mean, write_mean
from placesvgg_caffe.formats.solverstate import SolverState, read_state, write_state
from placesvgg_caffe.net.matching import load_complete

BLOBS = st.lists(arrays(np.float32, array_shapes(min_dims=0, max_dims=4)), min_size=1, max_size=3)


def exact(blobs):
    return [(blob.shape, blob.tobytes()) for blob in blobs]


@given(st.dictionaries(st.text(max_size=200), BLOBS, min_size=1, max_size=3))
def test_weights_round_trip(weights):
    write_weights("w", weights)
    assert {k: exact(v) for k, v in read_weights("w").items()} == {
        k: exact(v) for k, v in weights.items()
    }


@given(
    st.integers(0, 2**31 - 1),
    st.text(),
    BLOBS,
    st.integers(0, 99),
    st.none() | st.integers(0, 2**63),
)
def test_state_round_trip(iteration, net, history, step, seed):
    write_state(Path("s"), SolverState(iteration, net, history, step, seed))
    state = read_state(Path("s"))
    assert (state.iteration, state.learned_net, state.current_step, state.seed) == (
        iteration,
        net,
        step,
        seed,
    )
    assert exact(state.history) == exact(history)


def test_a_stored_state_keeps_its_meaning():
    Path("s").write_bytes(bytes.fromhex("0807 120177 1a0b 3a030a0101 2a040000803f 2002 c0b8022a"))
    state = read_state(Path("s"))
    assert (state.iteration, state.learned_net, state.current_step, state.seed) == (7, "w", 2, 42)
    assert exact(state.history) == exact([np.ones(1, np.float32)])


@given(st.data())
def test_a_damaged_model_is_whole_or_refused(data):
    graph = graph_of(DEPLOY)
    write_weights("w", random_weights(graph))
    whole = Path("w").read_bytes()
    Path("w").write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with pytest.raises(InputError, match=r"not a Caffe model|has no weights for"):
        load_complete(graph, Path("w"))


@pytest.mark.parametrize(
    "content", [b"", b"<!DOCTYPE html><html>404", b"\0" * 999, b"PK\3\4zip", DEPLOY.encode()]
)
def test_other_files_are_not_a_caffe_model(content):
    Path("w").write_bytes(content)
    with pytest.raises(InputError, match="w is not a Caffe model"):
        read_weights("w")


@needs_data
def test_the_four_imagenet_means_agree():
    names = ("ilsvrc_2012_mean.mat", "ilsvrc_2012_mean.npy", "ilsvrc_2012_mean_2014style.mat")
    reference = read_mean(DATA / "caffe/means/imagenet_mean.binaryproto")
    for name in names:
        np.testing.assert_allclose(read_mean(DATA / "caffe/means" / name), reference, atol=0.02)
    assert per_channel(read_mean(DATA / "caffe/means/places205CNN_mean.binaryproto")) == (
        104.93,
        113.25,
        116.21,
    )


@given(st.integers(4, 9), st.integers(4, 9))
def test_mean_round_trips_keep_the_orientation(height, width):
    mean = picture(0, height, width).astype(np.float32)
    write_mean(Path("m.binaryproto"), mean)
    np.save("planes.npy", mean.transpose(2, 0, 1)[None])
    np.save("pixels.npy", mean)
    savemat("old.mat", {"image_mean": mean})
    savemat("new.mat", {"mean_data": mean.swapaxes(0, 1)})
    for name in ("m.binaryproto", "planes.npy", "pixels.npy", "old.mat", "new.mat"):
        assert np.array_equal(parse_mean(name), mean)


def test_unclear_means_are_refused():
    savemat("m.mat", {"m": np.ones((8, 8, 3))})
    np.save("objects.npy", np.array([{}]))
    for text, cause in {
        "m.mat": "orientation",
        "1,2": "three",
        "objects.npy": "not a NumPy",
        "no.npy": "not exist",
    }.items():
        with pytest.raises(InputError, match=cause):
            parse_mean(text)
    assert parse_mean("[104, 117.5, 123]").ravel().tolist() == [104, 117.5, 123]


@given(st.integers(1, 70), st.sampled_from([(1, b""), (3, b""), (1, b"x")]), st.randoms())
def test_database_round_trip_in_any_order(count, keys, random):
    gap, prefix = keys
    with tempfile.TemporaryDirectory() as folder:
        images = [picture(n, 4, 6) for n in range(count)]
        records = (
            (
                (prefix + database.record_key(gap * n, "é" * 9 * n))[:511],
                to_datum(image, n).SerializeToString(),
            )
            for n, image in enumerate(images)
        )
        database.write_records(Path(folder, "data.mdb"), records)
        opened, order = database.open_database(Path(folder)), random.sample(range(count), count)
        assert [opened.read(n)[1].label for n in order] == order
        runs = [*range(count // 3, count), *order[:5], 0, 0]
        assert [datum.label for _, datum in opened.read_many(runs)] == runs
        assert exact(image for _, image, _ in iter_lmdb(folder)) == exact(images)


@needs_caffe
@pytest.mark.parametrize("flags", [[], ["-encoded"]])
def test_caffes_databases_open_from_read_only_folders(workshop, flags):
    Path("list").write_text("beach/0.png 4\ncity/1.png 2\n")
    run(CAFFE / "convert_imageset", *flags, "photos/val/", "list", "db")
    Path("db/lock.mdb").unlink()
    Path("db").chmod(0o555)
    (_, image, label), _ = iter_lmdb("db")
    assert label == 4 and np.array_equal(image, cv2.imread("photos/val/beach/0.png"))
    assert [path.name for path in Path("db").iterdir()] == ["data.mdb"]
    Path("db").chmod(0o755)


def test_a_database_that_is_replaced_in_mid_read_is_noticed(cli, workshop, monkeypatch):
    monkeypatch.setattr(database, "_REMAP_AFTER", 0)
    reading = iter_lmdb("val_db")
    next(reading)
    cli("pack", "photos/train", "val_db", "--overwrite")
    with pytest.raises(InputError, match="was replaced"):
        next(reading)


DAMAGE = {
    "empty": lambda data: b"",
    "first page": lambda data: data[:4096],
    "half": lambda data: data[: len(data) // 2],
    "half, preallocated": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    "hole": lambda data: data[:20000] + bytes(20000) + data[40000:],
    "web page": lambda data: b"<html>" * 9999,
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_database_gets_a_message_and_no_signal(cli, model, kind):
    cli("pack", "photos/train", "db", "--size", 40)
    shutil.copyfile("db/data.mdb", "whole")
    Path("db/data.mdb").write_bytes(DAMAGE[kind](Path("whole").read_bytes()))
    assert "db" in run(*PROGRAM, "evaluate", *model, "--data", "db", status=1)
