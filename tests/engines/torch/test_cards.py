"""GPUs that are absent, or there and of no use."""

import warnings
from pathlib import Path

import pytest
import torch
from helpers import RUN_11, write_solver

from placesvgg_caffe import InputError, load_model
from placesvgg_caffe.engines.torch import cards

SOLVER = ("--solver", "solver.prototxt")
NET = ("--model", "net.prototxt", "--weights", "init.caffemodel")


@pytest.mark.parametrize(
    "command",
    [
        ("check", *SOLVER),
        ("train", *SOLVER),
        ("test", *NET),
        ("time", *NET),
        ("demo", "--out", "run"),
        RUN_11,
        ("evaluate", "MODEL", "--data", "val_db"),
        ("features", "MODEL", "--data", "val_db", "--out", "f.npz"),
        ("transfer", "MODEL", "--data", "photos"),
        ("predict", "MODEL", "photos/val"),
        ("export", "MODEL", "--out", "m.onnx"),
    ],
    ids=lambda command: command[0],
)
def test_an_absent_gpu_is_an_error_everywhere(cli, model, command):
    before = set(Path().iterdir())
    words = [word for part in command for word in (model if part == "MODEL" else [part])]
    assert "--gpu asks for GPU 77, but PyTorch sees" in cli(*words, "--gpu", 77, status=1)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("gpu", [77, -1, "cuda", 0.5])
def test_load_model_refuses_one_too(model, gpu):
    with pytest.raises(InputError, match=r"GPU"):
        load_model("deploy.prototxt", "init.caffemodel", mean=[0], gpu=gpu)


def test_check_counts_a_gpu_for_each_rank(cli, workshop, gpus):
    assert "2 ranks need a GPU each" in cli("check", *SOLVER, "--gpu", 0, "--ranks", 2, status=1)


def old_driver(gpus, monkeypatch):
    def warn():
        said = "CUDA initialization: The NVIDIA driver on your system is too old (found version 1)."
        warnings.warn(f"{said} (Triggered internally at x.cpp:1.)", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", warn)
    return "too old (found version 1). Update the NVIDIA driver"


def old_card(gpus, monkeypatch):
    gpus.capability = (7, 0)
    return "is sm_70, but this PyTorch needs sm_75 or later. Install a CUDA 12.6 build"


def busy_card(gpus, monkeypatch):
    def refuse(device):
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable\nmore")

    monkeypatch.setattr(torch.cuda, "set_device", refuse)
    return "busy or unavailable. If it is busy"


@pytest.mark.parametrize("fault", [old_driver, old_card, busy_card])
def test_an_unusable_card_gets_a_remedy(cli, model, gpus, monkeypatch, fault):
    remedy = fault(gpus, monkeypatch)
    for training in (("train", *SOLVER), RUN_11):
        message = cli(*training, status=1)
        assert remedy in message and "--gpu none" in message
    assert not Path("run/data").exists() and not Path("solver.log").exists()
    assert "on the CPU" in cli("train", *SOLVER, "--gpu", "none")
    assert "on the CPU" in cli("train", "--solver", write_solver(solver_mode="CPU"))
    scoring = ("evaluate", *model, "--data", "val_db")
    assert remedy in cli(*scoring, "--gpu", 0, status=1)
    fallen_back = cli(*scoring)
    assert remedy in fallen_back and "PyTorch on the CPU" in fallen_back


def test_a_card_beside_a_cpu_build_is_pointed_out(cli, workshop, monkeypatch):
    monkeypatch.setattr(cards, "_FIRST_CARD", "net.prototxt")
    monkeypatch.setattr(cards, "gpu_count", lambda: 0)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "built without CUDA" in cli("train", *SOLVER)
    assert "built without CUDA" not in cli("train", *SOLVER, "--gpu", "none")
