"""The SVM, and transfer on each layout."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import class_folders
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from placesvgg_caffe import LinearSVM
from placesvgg_caffe.jobs.scoring import Scoring
from placesvgg_caffe.jobs.transfer.protocol import choose_c, mean_class_accuracy


def clusters(classes, width, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, classes, 300)
    x = (
        np.maximum(rng.normal(size=(classes, width))[labels] + 3 * rng.normal(size=(300, width)), 0)
        + 0.01
    )
    return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32), labels


def objective(svm, x, labels):
    signs = np.where(labels[:, None] == svm.classes_[-len(svm.coef_) :], 1, -1)
    slack = np.maximum(0, 1 - signs * (x.astype(float) @ svm.coef_.T + svm.intercept_))
    return ((svm.coef_**2).sum() + (svm.intercept_**2).sum()) / 2 + svm.C * (slack**2).sum()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("c", [0.01, 1, 100])
@pytest.mark.parametrize(("classes", "width"), [(2, 10), (7, 60), (20, 500)])
def test_svm_reaches_linearsvcs_objective(classes, width, c):
    x, labels = clusters(classes, width)
    ours, theirs = LinearSVM(c).fit(x, labels), LinearSVC(C=c, tol=1e-6, dual=False).fit(x, labels)
    assert objective(ours, x, labels) == pytest.approx(objective(theirs, x, labels), rel=1e-4)
    assert np.mean(ours.predict(x) == theirs.predict(x)) > 0.98


@pytest.mark.filterwarnings("ignore")
def test_svm_is_a_scikit_learn_estimator():
    assert all(check["status"] != "failed" for check in check_estimator(LinearSVM()))


def test_accuracy_is_a_mean_over_classes():
    assert mean_class_accuracy(np.array([0, 0, 0, 3]), np.array([0, 0, 0, 0])) == 50


def test_faint_features_choose_a_large_c():
    x, labels = clusters(3, 200)
    assert choose_c(x / 10, np.minimum(labels, 1)) >= 10


def transfer(cli, model, folder, *flags):
    cli("transfer", *model, "--data", folder, "--json", "out.json", *flags)
    return json.loads(Path("out.json").read_text())


def test_folders_and_the_mit67_layout_agree(cli, model):
    Path("mit").mkdir()
    for split, name in (("train", "TrainImages.txt"), ("val", "TestImages.txt")):
        lines = []
        for path in sorted(Path("photos", split).glob("*/*")):
            lines.append(f"{path.parent.name}/the '{split}' {path.name}\r\n")
            Path("mit/Images", path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, f"mit/Images/{lines[-1].strip()}")
        Path("mit", name).write_text("".join(lines))
    found = transfer(cli, model, "photos")
    assert found == transfer(cli, model, "mit") and found["accuracy"] == 100


def test_sun397_uses_every_partition_and_scores_each_image_once(cli, model, monkeypatch):
    classes = ["a/abbey", "b/bakery/shop", "c/coast"]
    class_folders(Path("sun/SUN397"), classes)
    Path("sun/Partitions").mkdir()
    Path("sun/Partitions/ClassName.txt").write_text("".join(f"/{name}\n" for name in classes))
    for name, numbers in {
        "Training_01": "01",
        "Testing_01": "23",
        "Training_02": "13",
        "Testing_02": "02",
    }.items():
        Path(f"sun/Partitions/{name}.txt").write_text(
            "".join(f"/{c}/{n}.png\n" for c in classes for n in numbers)
        )
    fitted, fit = [], Scoring.fit
    monkeypatch.setattr(Scoring, "fit", lambda self, image: fitted.append(1) or fit(self, image))
    found = transfer(cli, model, "sun", "--svm-c", 10)
    assert (len(fitted), len(found["partitions"]), found["classes"]) == (12, 2, 3)
    assert found["accuracy"] == np.mean([part["accuracy"] for part in found["partitions"]])
    Path("sun/Partitions/Testing_02.txt").write_text("/c/coast/3.png")
    assert "both the training and the test split" in cli(
        "transfer", *model, "--data", "sun", status=1
    )


def test_a_copy_of_a_training_image_is_left_out(cli, model):
    shutil.copyfile("photos/train/city/3.png", "photos/val/city/copy.png")
    assert "copy.png" in cli("transfer", *model, "--data", "photos")
    assert transfer(cli, model, "photos")["partitions"][0]["test_images"] == 6
