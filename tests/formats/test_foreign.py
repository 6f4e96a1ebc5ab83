"""Layers and fields that we do not know: named together, or handed to the user's own Caffe."""

from pathlib import Path

import numpy as np
import pytest
from helpers import (
    DEPLOY,
    caffe_outputs,
    edit,
    graph_of,
    layer,
    needs_caffe,
    picture,
    random_weights,
    write_solver,
)
from hypothesis import given
from hypothesis import strategies as st

from placesvgg_caffe import InputError, load_model, read_weights, write_weights
from placesvgg_caffe.formats.prototxt import parse_text, render
from placesvgg_caffe.net import messages

ODD = [
    'odd: "a } \\" # é"',
    "odd: 'x' # a comment {\n 'y'",
    "odd { inner < list: [1, -2.5e3, inf] > # }\n deeper: { a: B } }",
    "odd: [{ a: 1 }, { a: 2 }]",
    "pool: UNHEARD_OF",
]


@given(st.sampled_from(ODD), st.sampled_from([" ", "\n", " ; ", ",\n# note\n"]))
def test_an_unknown_field_is_written_as_it_was_read(odd, gap):
    text = f'layer {{ name: "a"{gap}pooling_param {{ stride: 2{gap}{odd}{gap}pad: 1 }} top: "b" }}'
    net = parse_text(text, messages.Net(), "net")
    (item,) = net.layer
    assert (item.name, item.top, item.pooling_param.stride, item.pooling_param.pad) == (
        "a",
        ["b"],
        2,
        1,
    )
    assert odd in render(net)
    assert item.pooling_param.foreign[0].line == 1 + 2 * gap.count("\n")


def test_a_slip_after_an_unknown_field_has_its_own_line():
    with pytest.raises(InputError, match="net, line 4"):
        parse_text("layer { odd {\n a: 1\n }\n name: 3 }", messages.Net(), "net")


def test_one_message_lists_all_that_is_missing(cli, model):
    extras = (
        layer("Pooling", "mask", "conv1", extra='top: "where" pooling_param { kernel_size: 2 }')
        + layer("Permute", "p1", "conv1", extra="permute_param { order: 0 }")
        + layer("Permute", "p2", "conv1")
        + layer("LSTM", "memory", "p1 p2")
    )
    edit("deploy.prototxt", "# more", extras)
    edit("deploy.prototxt", "kernel_size: 3", "kernel_size: 3 hole: 2")
    message = cli("predict", *model, "photos", status=1)
    assert message.splitlines()[1:-1] == [
        "  line 3: the field hole of Convolution, in conv1",
        "  the layer type 'Permute', in p1, p2",
        "  the layer type 'LSTM', in memory",
    ]
    edit("deploy.prototxt", "hole: 2", "")
    assert "Pooling with 2 tops" in cli("predict", *model, "photos", status=1)


def test_a_training_lists_the_solvers_too(cli, workshop):
    edit("net.prototxt", "# more", layer("Python", "py", "fc6", "fc6"))
    edit("net.prototxt", '"msra"', '"orthogonal"')
    message = cli("train", "--solver", write_solver(rampup_interval=5), status=1)
    assert all(what in message for what in ("rampup_interval", "'Python'", "orthogonal filler"))


def test_a_detector_is_not_cut_down_to_what_reads_the_image_alone(model):
    second = 'input: "im_info" input_dim: [1, 3, 1, 1]\n'
    regions = layer("ROIPooling", "regions", "pool1 im_info") + 'layer { name: "fc6"'
    text = DEPLOY.replace('layer { name: "fc6"', regions)
    Path("net.prototxt").write_text(
        text.replace('"pool1" top: "fc6"', '"regions" top: "fc6"') + second
    )
    with pytest.raises(InputError, match=r"(?s)ROIPooling.*an input beside the image"):
        load_model("net.prototxt", "init.caffemodel", mean=[0])


def test_fields_that_only_tune_a_fork_change_nothing(cli, model):
    before = cli("predict", *model, "photos/val")
    edit("deploy.prototxt", "kernel_size: 3", "kernel_size: 3 engine: MKL2017")
    edit("deploy.prototxt", 'input: "data"', 'default_forward_type: FLOAT16 input: "data"')
    assert cli("predict", *model, "photos/val") == before
    cli("import", *model[1:], "--out", "imported")
    assert "MKL" not in Path("imported/deploy.prototxt").read_text()


# Stock Caffe has this layer, which changes the shape, and we have not.
COLUMNS = layer("Im2col", "columns", "pool1", extra="convolution_param { kernel_size: 8 }")


def with_columns(path):
    edit(path, 'bottom: "pool1"', 'bottom: "columns"')
    edit(path, 'layer { name: "fc6"', COLUMNS + 'layer { name: "fc6"')


@needs_caffe
def test_the_caffe_engine_trains_scores_and_fine_tunes_what_only_caffe_runs(cli, workshop):
    for path in ("net.prototxt", "deploy.prototxt"):
        with_columns(path)
    in_caffe = ("--engine", "caffe")
    checked = cli("check", "--solver", "solver.prototxt", *in_caffe)
    assert "Not checked in net.prototxt: columns, fc6" in checked and "21 images" in checked
    cli("train", "--solver", "solver.prototxt", *in_caffe)
    cli(
        "train", "--solver", "solver.prototxt", "--snapshot", "solver_iter_6.solverstate", *in_caffe
    )
    weights, image = "solver_iter_12.caffemodel", picture(0, 16, 16)
    crop = (image.transpose(2, 0, 1)[None] - np.float32(120)) * 0.02
    expected = caffe_outputs(Path("oracle"), "deploy.prototxt", weights, crop)["prob"]
    for files in ([weights], ["deploy.prototxt", weights], ["net.prototxt", weights]):
        with load_model(*files, engine="caffe") as model:
            np.testing.assert_allclose(model.probabilities(image, 1), expected, rtol=1e-4)
    tuning = ("--data", "photos", "--out", "run", "--stretch", 0.05)
    cli("reproduce", "--model", weights, *tuning, *in_caffe)
    assert "svm" in read_weights("run/models/finetuned/weights.caffemodel")
    assert "'Im2col'" in cli("export", "--model", weights, "--out", "m.pt2", *in_caffe, status=1)


@needs_caffe
def test_check_asks_the_installed_caffe_what_it_lacks(cli, workshop):
    check = ("check", "--engine", "caffe", "--solver")
    assert "rejects rampup_interval" in cli(*check, write_solver(rampup_interval=5), status=1)
    edit("net.prototxt", "kernel_size: 3", "kernel_size: 3 hole: 2")
    edit("net.prototxt", "# more", layer("ReLU6", "six", "fc6", "fc6"))
    message = cli(*check, write_solver(), status=1)
    assert "rejects hole" in message and "the ReLU6 layer" in message


def test_a_caffe_that_parses_another_forks_field_is_not_refused(cli, workshop, monkeypatch):
    """It lacks the multi-GPU fork's crops, but shuffles."""
    script = r"""for field in fix_crop end_of_probe; do
        if grep -q $field "${2#*=}"; then
            echo "Error parsing text-format caffe.Net: 1:1: no field named \"$field\"."; exit 1
        fi; done; exit 1"""
    Path("other").write_text(f"#!/bin/sh\n{script}\n")
    Path("other").chmod(0o755)
    monkeypatch.setenv("CAFFE_BIN", "./other")
    edit("net.prototxt", "batch_size: 5", "batch_size: 5 shuffle: true")
    assert "No errors" in cli("check", "--engine", "caffe", "--solver", "solver.prototxt")
    assert "rejects shuffle" in cli("check", "--dialect=bvlc", "--solver=solver.prototxt", status=1)


def test_weights_for_a_layer_that_takes_none_are_refused():
    Path("deploy.prototxt").write_text(DEPLOY)
    write_weights("w", random_weights(graph_of(DEPLOY)) | {"relu6": [np.ones(16)]})
    with pytest.raises(InputError, match="weights for relu6, where"):
        load_model("deploy.prototxt", "w", mean=[0])
