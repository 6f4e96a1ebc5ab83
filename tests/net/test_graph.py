"""Prototxts and the graphs built from them."""

from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from helpers import CAFFE, DATA, DEPLOY, graph_of, input_layer, layer, needs_caffe, needs_data, run
from hypothesis import given
from hypothesis import strategies as st

from placesvgg_caffe import InputError
from placesvgg_caffe.formats.prototxt import render
from placesvgg_caffe.net import messages
from placesvgg_caffe.net.building import build_graph
from placesvgg_caffe.net.fillers import fill
from placesvgg_caffe.net.solver import read_solver
from placesvgg_caffe.net.text import read_net

IMAGE = input_layer(data=(1, 4, 8, 8))


@needs_data
@needs_caffe
@pytest.mark.parametrize(
    "name",
    [
        "nets/places205_alexnet_deploy",
        "nets/places205_cnds8_deploy",
        "trained/lenet_v1/lenet_train_test",
    ],
)
def test_old_syntax_upgrades_as_caffe_upgrades_it(name):
    old = DATA / f"caffe/{name}.prototxt"
    run(CAFFE / "upgrade_net_proto_text", old, "new.prototxt")
    theirs = [item for item in read_net(Path("new.prototxt")).layer if item.type != "Input"]
    assert list(read_net(old).layer) == theirs


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + DEPLOY.encode(),
        DEPLOY.replace("\n", "\r\n").encode(),
        DEPLOY.replace("\n", "\r").encode(),
        b"# caf\xe9\n" + DEPLOY.replace('"', "'").encode(),
    ],
)
def test_files_as_people_save_them(data):
    Path("net.prototxt").write_bytes(data)
    assert read_net(Path("net.prototxt")) == text_format.Parse(DEPLOY, messages.Net())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('layer {\n nmae: "x" }', "line 2: the field nmae"),
        ("layer {\n\n name: 3 }", "line 3"),
        ("base_lr: 0.1", "is a solver, but a net is needed"),
        ("layer {} layers {}", "mixes"),
        ("", "no layers"),
        (IMAGE + layer("Python", "x", "data"), "the layer type 'Python', in x"),
        (IMAGE + layer("ReLU", "x", "dta"), "its bottom dta"),
        (IMAGE + layer("ReLU", "x", "data") + layer("TanH", "y", "data", "x"), "already writes"),
        (IMAGE + layer("ReLU", "x", "data") + layer("TanH", "y", "data", "data"), "overwrites"),
        (IMAGE + layer("Pooling", "x", "data"), "kernel_size is missing"),
        (
            IMAGE + layer("Pooling", "x", "data", extra="pooling_param { kernel_size: 11 }"),
            "larger than",
        ),
        (
            IMAGE
            + layer(
                "Convolution",
                "x",
                "data",
                extra="convolution_param { num_output: 6 kernel_size: 1 group: 3 }",
            ),
            "group 3",
        ),
        (
            IMAGE
            + layer(
                "InnerProduct", "x", "data", extra="inner_product_param { num_output: 99999999 }"
            ),
            "a blob must hold",
        ),
    ],
)
def test_mistakes_are_named(text, cause):
    Path("net.prototxt").write_text(text)
    with pytest.raises(InputError, match=cause):
        build_graph(read_net(Path("net.prototxt")), "net.prototxt")


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ("include { phase: TRAIN }", False),
        ("include { phase: TRAIN } include { min_level: 2 }", True),
        ('include { stage: "a" stage: "b" }', False),
        ('exclude { stage: "a" max_level: 2 }', False),
        ('exclude { not_stage: "a" }', True),
        ("phase: TRAIN", True),
    ],
)
def test_rules_choose_layers(rules, kept):
    net = text_format.Parse(IMAGE + layer("ReLU", "x", "data", extra=rules), messages.Net())
    assert len(build_graph(net, "net", messages.State(level=2, stage=["a"])).layers) == 1 + kept


@pytest.mark.parametrize(
    ("filler", "mean", "deviation"),
    [
        ("std: 5", 0, 0),
        ('type: "gaussian" mean: 2 std: 0.5', 2, 0.5),
        ('type: "uniform" min: 1 max: 3', 2, 12**-0.5 * 2),
        ('type: "gaussian" sparse: 100', 0, 0.5),
        ('type: "positive_unitball"', 1 / 256, 3**-0.5 / 256),
        ('type: "xavier" std: 9', 0, 256**-0.5),
        ('type: "msra" variance_norm: FAN_OUT', 0, (2 / 400) ** 0.5),
        ('type: "msra" variance_norm: AVERAGE', 0, (2 / 328) ** 0.5),
    ],
)
def test_fillers(filler, mean, deviation):
    settings = f"inner_product_param {{ num_output: 400 weight_filler {{ {filler} }} }}"
    weight = graph_of(IMAGE + layer("InnerProduct", "x", "data", extra=settings)).params[0]
    values = fill(weight.filler, weight.shape, np.random.default_rng(0))
    assert values.mean() == pytest.approx(mean, abs=deviation / 50)
    assert values.std() == pytest.approx(deviation, rel=0.02)


@given(st.text(), st.floats(width=32, allow_nan=False), st.lists(st.integers(0, 2**32 - 1)))
def test_text_round_trip(name, rate, kernel):
    net = messages.Net(name=name)
    net.layer.add(name=name, param=[{"lr_mult": rate}], convolution_param={"kernel_size": kernel})
    assert text_format.Parse(render(net, name), messages.Net()) == net


def test_a_solvers_paths_follow_it_unless_that_is_ambiguous():
    for folder in ("run/solvers", "run/models", "models"):
        Path(folder).mkdir(parents=True)
    solver = Path("run/solvers/s.prototxt")
    solver.write_text('net: "models/n.prototxt" lr_policy: "fixed"')
    Path("run/models/n.prototxt").write_text(DEPLOY)
    assert read_solver(solver).base == Path("run").absolute()
    Path("models/n.prototxt").write_text(IMAGE)
    with pytest.raises(InputError, match="which differ"):
        read_solver(solver)
