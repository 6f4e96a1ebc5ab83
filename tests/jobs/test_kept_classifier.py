"""`transfer` on plain class folders, the model that it keeps, and fine-tuning from an SVM."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    caffe_outputs,
    class_folders,
    contents,
    edit,
    evaluation,
    needs_caffe,
    picture,
    results,
)

import placesvgg_caffe as places
from placesvgg_caffe.jobs.scoring import Scoring
from placesvgg_caffe.jobs.transfer.head import Samples, cross_validate, fit_head

TRAIN, VAL = "photos/train", "photos/val"


def transfer(cli, model, folder=TRAIN, *flags):
    cli("transfer", *model, "--data", folder, "--json", "transfer.json", *flags)
    return json.loads(Path("transfer.json").read_text())


def test_the_kept_model_is_the_svm_in_stock_layers(cli, model):
    found = transfer(cli, model, TRAIN, "--out", "kept", "--views", 1, "--svm-c", 10)
    assert [entry["images"] for entry in found["by_class"]] == [7, 7, 7]
    assert found["interval"][0] < found["accuracy"] <= found["interval"][1]
    Path("init.caffemodel").unlink()
    kept, paths = places.load_model("kept"), sorted(Path(TRAIN).glob("*/*"))
    assert kept.classes == ["beach", "city", "forest"]
    features = kept.features(paths, "fc6", views=1)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    scores = places.LinearSVM(10).fit(features, np.arange(21) // 7).decision_function(features)
    logs = np.log(kept.probabilities(paths, views=1))
    assert np.corrcoef(np.diff(logs).ravel(), np.diff(scores).ravel())[0, 1] > 0.9999
    assert evaluation(cli, "--model", "kept", "--data", VAL)["top1"] == 100
    cli("export", "--model", "kept", "--out", "kept.onnx")
    cli("predict", "--model", "kept", paths[0], "--heatmap", "maps")


@needs_caffe
def test_real_caffe_runs_the_kept_model(cli, model):
    transfer(cli, model, TRAIN, "--out", "kept")
    kept = places.load_model("kept", size=16)
    images = np.stack([picture(seed, 16, 16) for seed in range(4)])
    crops = ((images - kept.mean) * kept.scale).transpose(0, 3, 1, 2).astype(np.float32)
    theirs = caffe_outputs(Path("c"), "kept/deploy.prototxt", "kept/weights.caffemodel", crops)
    np.testing.assert_allclose(kept.probabilities(images, views=1), theirs["prob"], atol=1e-4)


@pytest.mark.parametrize("counts", [(2, 2), (2, 9), (1, 2, 30)])
def test_small_and_uneven_classes(cli, model, counts):
    names = ["beach", "city", "forest"][: len(counts)]
    for name, count in zip(names, counts):
        class_folders(Path("few"), [name], count)
    found = transfer(cli, model, "few", "--out", "kept")
    assert [entry["accuracy"] is None for entry in found["by_class"]] == [n == 1 for n in counts]
    guesses = places.load_model("kept").predict([f"{VAL}/{name}/0.png" for name in names])
    assert [best.name for best, *_ in guesses] == names
    assert all(best.probability < 0.999 for best, *_ in guesses)


def blobs(count, seed, spread=2.0):
    labels = np.arange(count) % 4
    rows = np.eye(4, 30)[labels] * 3 + spread * np.random.default_rng(seed).normal(size=(count, 30))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return Samples(rows.astype(np.float32), labels, np.arange(count), 4, True)


def test_probabilities_are_as_sure_as_they_are_right():
    head, unseen = fit_head(blobs(400, 0), None), blobs(4000, 1)
    odds = np.exp(unseen.features @ head.weight.T + head.bias)
    right = np.mean(odds.argmax(1) == unseen.labels)
    assert 0.5 < right < 0.8
    assert np.mean(odds.max(1) / odds.sum(1)) == pytest.approx(right, abs=0.05)


def test_copies_do_not_vouch_for_each_other():
    noise = blobs(40, 0, spread=1000).take(np.arange(120) % 40)
    assert np.mean(cross_validate(noise, 100) == noise.labels) < 0.5


def test_features_are_kept_by_content(cli, model, monkeypatch):
    scored, fit = [], Scoring.fit
    monkeypatch.setattr(Scoring, "fit", lambda self, image: scored.append(1) or fit(self, image))

    def cost(*flags):
        scored.clear()
        return transfer(cli, model, "moved", *flags), len(scored)

    shutil.copytree(TRAIN, "moved")
    first = transfer(cli, model)
    assert cost() == (first, 0)
    shutil.copyfile(f"{VAL}/city/0.png", "moved/city/0.png")
    shutil.copyfile(f"{VAL}/city/1.png", "moved/city/new.png")
    assert cost()[1] == 2
    for flags in (["--views", 1], ["--size", 20], ["--mean", "1,2,3"], ["--no-cache"]):
        assert cost(*flags)[1] == 22
    edit("deploy.prototxt", 'name: "relu1"', 'name: "relu1" relu_param { negative_slope: 0.1 }')
    assert cost()[1] == 22


def test_a_bad_photograph_and_a_folder_that_is_not_ours(cli, model):
    Path(TRAIN, "city/bad.jpg").write_bytes(b"\xff\xd8 nothing")
    command = ("transfer", *model, "--data", TRAIN, "--out", "kept")
    assert "bad.jpg" in cli(*command, status=1) and not Path("kept").exists()
    assert "Fitted on all 21 images" in cli(*command, "--skip-bad")
    cli(*command, "--skip-bad")
    shutil.rmtree("kept")
    cli("import", model[1], *model[2:], "--out", "kept")
    before = contents("kept")
    assert "--overwrite" in cli(*command, "--skip-bad", status=1)
    assert contents("kept") == before


def test_with_a_split_the_figure_stays_and_only_training_images_are_fitted(cli, model):
    assert transfer(cli, model, "photos") == transfer(cli, model, "photos", "--out", "kept")
    assert "fitted" not in cli("evaluate", "--model", "kept", "--data", VAL)
    for seen in (TRAIN, "train_db"):
        assert "fitted" in cli("evaluate", "--model", "kept", "--data", seen)


TUNE = ("reproduce", "--data", "photos", "--out", "run", "--precision", "fp32")


def test_fine_tuning_says_its_cost_and_its_folder_stands_alone(cli, model):
    printed = cli(*TUNE, *model)
    assert printed.index("GB of disk") < printed.index("starts from gets 100.0%")
    assert results()["finetuned"]["top1"] == 100
    assert len(list(Path("run/snapshots").rglob("*.solverstate"))) == 1
    assert "trained on" in cli("transfer", "--model", "run", "--data", TRAIN)
    shutil.copytree("run/models/finetuned", "copy", symlinks=True)
    shutil.rmtree("run")
    assert evaluation(cli, "--model", "copy", "--data", VAL)["top1"] == 100


def test_fine_tuning_does_not_end_below_its_svm(cli, model, updates):
    cli(*TUNE, *model)
    solver = next(Path("run/solvers").glob("finetuned.prototxt"))
    edit(solver, "base_lr: 0.001", "base_lr: 0.1")
    edit(solver, "weight_decay: 0.0005", "weight_decay: 5")
    assert "keeps the SVM" in cli(*TUNE, *model)
    done = updates.count
    cli(*TUNE, *model)
    assert updates.count == done and results()["finetuned"]["top1"] == 100
    assert evaluation(cli, "--model", "run", "--data", VAL)["top1"] == 100


def test_a_photograph_in_two_classes_is_named_and_not_measured(cli, model):
    shutil.copyfile(f"{TRAIN}/city/0.png", f"{TRAIN}/beach/misfiled.png")
    assert "misfiled.png" in cli("transfer", *model, "--data", TRAIN)
    counts = [(entry["images"], entry["measured"]) for entry in transfer(cli, model)["by_class"]]
    assert counts == [(8, 7), (7, 6), (7, 7)]


def test_a_class_without_test_images_is_not_counted(cli, model):
    shutil.rmtree(f"{VAL}/city")
    assert "(2 of the 3 classes)" in cli("transfer", *model, "--data", "photos")


def test_a_run_from_before_svm_heads_is_not_trained_again(cli, model, updates):
    cli(*TUNE, *model, "--head", "new")
    index = json.loads(Path("run/run.json").read_text())
    del index["about"]["head"]
    Path("run/run.json").write_text(json.dumps(index))
    for _ in range(2):
        cli(*TUNE, *model)
    assert updates.count == 40
