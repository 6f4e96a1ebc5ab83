"""Real Caffe's answers, kept so that a machine without Caffe is held to them too.

A recording has each array's shape, its mean magnitude and an even spread of its values. Where
Caffe is installed it is asked again: our whole answer must be its own, and so must the recording.
`PLACESVGG_RECORD=1` writes the recordings anew.
"""

import os
import re

import numpy as np
from helpers import HAS_CAFFE, ROOT

FOLDER = ROOT / "tests/fixtures/caffe"
SAMPLES = 24


def _extract(arrays):
    """A label for each value, and the values."""
    labels, values = [], []
    for name in sorted(arrays):
        array = np.asarray(arrays[name], np.float64)
        places = np.unique(np.linspace(0, array.size - 1, SAMPLES).round().astype(int))
        kept = [np.abs(array).mean(), *array.ravel()[places]]
        labels += [f"{name} {array.shape}"] * len(kept)
        values += kept
    return labels, np.array(values, np.float32)


def _assert_recorded(path, arrays, tolerance, whose):
    labels, values = _extract(arrays)
    with np.load(path) as recording:
        assert labels == recording["labels"].tolist(), f"{whose} arrays are not those of {path}"
        np.testing.assert_allclose(values, recording["values"], err_msg=whose, **tolerance)


def assert_as_in_caffe(title, ours, ask_caffe, **tolerance):
    """`ours` maps names to arrays, and so does what `ask_caffe` returns."""
    path = FOLDER / (re.sub(r"\W", "_", title) + ".npz")
    if HAS_CAFFE:
        theirs = ask_caffe()
        assert sorted(ours) == sorted(theirs)
        for name, expected in theirs.items():
            assert np.shape(ours[name]) == np.shape(expected), name
            np.testing.assert_allclose(ours[name], expected, err_msg=name, **tolerance)
        if os.environ.get("PLACESVGG_RECORD"):
            labels, values = _extract(theirs)
            np.savez_compressed(path, labels=labels, values=values)
        _assert_recorded(path, theirs, tolerance, "Caffe's")
    _assert_recorded(path, ours, tolerance, "our")
