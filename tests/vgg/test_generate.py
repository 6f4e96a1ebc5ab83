import json
from pathlib import Path

import numpy as np
import pytest
from helpers import CAFFE, DATA, ROOT, class_folders, edit, needs_caffe, needs_data, run

from placesvgg_caffe import read_weights
from placesvgg_caffe.data.crops import CropSampler
from placesvgg_caffe.formats.dialects import DIALECTS
from placesvgg_caffe.net.building import build_graph
from placesvgg_caffe.net.solver import read_solver
from placesvgg_caffe.net.text import read_net


def texts(root):
    return {
        p.relative_to(root): p.read_text()
        for d in ("models", "solvers")
        for p in (root / d).rglob("*.*")
    }


def test_the_committed_files_are_what_generate_writes(cli, tmp_path):
    cli("generate")
    assert texts(tmp_path) == texts(ROOT)


@needs_data
@pytest.mark.parametrize("depth", [11, 13, 16, 19])
def test_deploy_nets_are_the_authors(depth):
    paths = (
        ROOT / f"models/vgg{depth}/deploy.prototxt",
        DATA / f"caffe/authors/siat_scene_vgg_{depth}_deploy.prototxt",
    )
    ours, theirs = (
        [
            (
                x.name,
                x.spec.type,
                x.bottoms,
                x.tops,
                x.outputs,
                x.window,
                [p.shape for p in x.params],
            )
            for x in build_graph(read_net(path), "").layers
        ]
        for path in paths
    )
    assert ours == theirs


@pytest.mark.parametrize("gpus", [1, 2, 4, 8, 16])
def test_the_batch_stays_256_in_files_that_each_caffe_accepts(cli, gpus):
    cli("generate", "--depth", 11, "--gpus", gpus)
    for dialect in DIALECTS:
        solver = read_solver(Path(f"solvers/vgg11{dialect.suffix}.prototxt"))
        train, test = (item.data_param.batch_size for item in solver.train.net.layer[:2])
        assert train * solver.spec.iter_size * gpus == 256
        assert 0 <= test * solver.spec.test_iter[0] * solver.replicas(1) - 20_500 < gpus
        assert not dialect.rejected(solver.spec) and not dialect.rejected(solver.train.net)
    assert "lacks the paper's corner" in Path("models/vgg11/train_val_bvlc.prototxt").read_text()


def test_options(cli):
    np.save("mean.npy", np.ones((3, 72, 72)))
    cli(
        "generate",
        "--preset",
        "small",
        "--depth",
        11,
        "--stretch",
        2,
        "--crop-sides",
        72,
        59,
        41,
        "--mean",
        "mean.npy",
    )
    solver = read_solver(Path("solvers/vgg11.prototxt"))
    transform = solver.train.net.layer[0].transform_param
    assert set(CropSampler(transform, True).sizes((72, 72))) == {
        (h, w) for h in (72, 59, 41) for w in (72, 59, 41)
    }
    assert (solver.spec.max_iter, transform.mean_file) == (9000, "mean.npy")
    assert json.loads(Path("models/vgg11/deploy.json").read_text())["mean"] == "../../mean.npy"
    assert "3 GPUs" in cli("generate", "--gpus", 3, status=1)


def test_edits_are_not_overwritten(cli):
    cli("generate", "--depth", 11)
    cli("generate", "--depth", 11, "--gpus", 1)
    edit("solvers/vgg11.prototxt", "base_lr: 0.01", "base_lr: 0.02")
    assert "solvers/vgg11.prototxt" in cli("generate", "--depth", 11, status=1)
    assert "0.02" in Path("solvers/vgg11.prototxt").read_text()


@needs_caffe
@pytest.mark.parametrize("encode", [[], ["--encode", "jpg"]])
def test_real_caffe_trains_on_our_files(cli, encode):
    cli("pack", class_folders(Path("photos")), "db", "--size", 72, *encode)
    data = [
        "--train-db",
        "db",
        "--val-db",
        "db",
        "--mean",
        "db/mean.binaryproto",
        "--labels",
        "db/labels.txt",
    ]
    cli("generate", "--preset", "small", "--depth", 16, "--stretch", 0.001, *data)
    assert "Optimization Done." in cli(
        "train", "--solver", "solvers/vgg16_bvlc.prototxt", "--engine", "caffe"
    )
    weights = "snapshots/vgg16/vgg16_iter_2.caffemodel"
    assert len(read_weights(weights)) == 16
    assert "top1 = " in run(
        CAFFE / "caffe",
        "test",
        "-model",
        "models/vgg16/train_val_bvlc.prototxt",
        "-weights",
        weights,
        "-iterations",
        1,
    )
