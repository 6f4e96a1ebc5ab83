"""A net of Caffe's less usual layers, through each command."""

import numpy as np
import pytest
from helpers import edit, evaluation, layer, needs_caffe, snapshot, write_solver

RARE = (
    layer("MVN", "mvn", "pool1")
    + layer("Bias", "bias", "mvn")
    + layer("Slice", "left", "bias", extra='top: "right" slice_param { slice_point: 2 }')
    + layer("ELU", "elu", "left")
    + layer("AbsVal", "abs", "right")
    + layer("Log", "log", "abs", extra="log_param { shift: 1 }")
    + layer("BNLL", "bnll", "log")
    + layer("Exp", "exp", "bnll", extra="exp_param { scale: -1 }")
    + layer("Pooling", "small", "exp", extra="pooling_param { kernel_size: 3 }")
    + layer("Crop", "crop", "elu small", extra="crop_param { offset: 1 }")
    + layer("Eltwise", "sum", "crop small")
    + layer("Tile", "tile", "sum", extra="tile_param { tiles: 2 }")
    + layer("Reduction", "rows", "tile", extra="reduction_param { operation: MEAN axis: 3 }")
)


@pytest.fixture
def rare(cli, workshop):
    for path in ("net.prototxt", "deploy.prototxt"):
        edit(path, 'bottom: "pool1"', 'bottom: "rows"')
        edit(path, 'layer { name: "fc6"', RARE + 'layer { name: "fc6"')
    cli("train", "--solver", write_solver(random_seed=0), "--precision", "bf16")
    return ["--model", "deploy.prototxt", "--weights", "solver_iter_12.caffemodel"]


def test_it_scores_alike_on_a_gpu_and_draws_heat_maps(cli, rare, gpus):
    on_gpu = evaluation(cli, *rare, "--data", "val_db")
    on_cpu = evaluation(cli, *rare, "--data", "val_db", "--gpu", "none")
    np.testing.assert_allclose(on_gpu["scores"], on_cpu["scores"], atol=1e-5)
    assert "heat map: " in cli("predict", *rare, "photos/val/city", "--heatmap", "maps")


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_it_exports(cli, rare, suffix):
    assert "within" in cli("export", *rare, "--out", f"model.{suffix}")


@needs_caffe
def test_both_engines_train_it_alike(cli, rare):
    for engine in ("torch", "caffe"):
        flags = ("--engine", engine, "--precision", "fp32", "--weights", rare[-1])
        cli("train", "--solver", write_solver(engine), *flags)
    np.testing.assert_allclose(snapshot("torch_iter_12"), snapshot("caffe_iter_12"), atol=2e-6)
