"""Seeds, edits, switches, a run's record and its snapshots."""

import json
from pathlib import Path
from signal import SIGINT, raise_signal
from statistics import fmean, stdev

import numpy as np
import pytest
import torch
from helpers import RUN, RUN_11, contents, edit, evaluation, results, snapshot

from placesvgg_caffe import __version__

pytestmark = pytest.mark.usefixtures("photos")

SOLVER = "run/solvers/vgg11.prototxt"


def last(name, run="run", iteration=9):
    return snapshot(f"{run}/snapshots/{name}/{name}_iter_{iteration}")


def index():
    return json.loads(Path("run/run.json").read_text())


def test_seeds_give_the_models_of_single_runs_and_their_mean(cli, updates):
    command = (*RUN, "--depth", 13)
    assert " ± " in cli(*command, "--seed", 0, 5)
    cli(*command, "--seed", 5, "--out", "alone")
    assert np.array_equal(last("vgg13_seed5", iteration=3), last("vgg13", "alone", 3))
    assert not np.array_equal(last("vgg11"), last("vgg11_seed5"))
    (entry,) = results().values()
    each = [figures["centre_top1"] for figures in entry["seeds"].values()]
    assert list(entry["seeds"]) == ["0", "5"]
    assert (entry["centre_top1"], entry["spread"]["centre_top1"]) == (fmean(each), stdev(each))

    updates.count = 0
    cli(*command, "--seed", 5)
    assert results() == results("alone")
    cli(*command, "--seed", 5, 0)
    assert results()["vgg13"]["seeds"] == entry["seeds"] and updates.count == 0


def test_files_are_edited_before_any_training_and_every_seed_follows(cli, updates):
    assert "files to edit" in cli(*RUN_11, "--prepare") and updates.count == 0
    edit(SOLVER, "base_lr: 0.01", "base_lr: 0.02  # mine")
    edit("run/models/vgg11/train_val.prototxt", "dropout_ratio: 0.5", "dropout_ratio: 0.1")
    cli(*RUN_11, "--seed", 1)
    assert "0.02  # mine" in Path(SOLVER).read_text() and "seed: 1" in Path(SOLVER).read_text()
    cli(*RUN_11, "--seed", 0, 1)
    assert updates.count == 18
    for name in ("vgg11", "vgg11_seed1"):
        assert "lr = 0.02" in Path(f"run/snapshots/{name}/{name}.log").read_text()
    changes = results()["vgg11"]["changes"]
    assert (changes["base_lr"], changes["drop6 dropout_ratio"]) == ("0.02", "0.1")
    assert "small preset" not in Path("run/report.html").read_text()


def test_a_mean_never_mixes_seeds_from_before_and_after_an_edit(cli, updates, monkeypatch):
    cli(*RUN_11, "--seed", 0, 1)
    edit(SOLVER, "momentum: 0.9", "momentum: 0.5")
    monkeypatch.setattr(
        "placesvgg_caffe.jobs.run.seeds.follow_first", lambda *_: raise_signal(SIGINT)
    )
    cli(*RUN_11, "--seed", 0, 1, status=130)
    assert Path("run/models/vgg11_seed1/weights.caffemodel").exists()
    assert "seeds" not in results()["vgg11"]


def test_an_edit_in_a_further_seeds_file_is_kept_and_pointed_out(cli):
    cli(*RUN_11, "--seed", 0, 1)
    edit("run/solvers/vgg11_seed1.prototxt", "momentum: 0.9", "momentum: 0.25")
    assert "its edits are now in" in cli(*RUN_11, "--seed", 0, 1)
    assert "0.25" in next(Path("run/superseded").rglob("*.prototxt")).read_text()


def test_no_seed_counts_twice(cli):
    assert "twice" in cli(*RUN_11, "--seed", 1, 1, status=1)
    cli(*RUN_11, "--prepare")
    edit(SOLVER, "random_seed: 0", "random_seed: 1")
    assert "random_seed: 0" in cli(*RUN_11, "--seed", 0, 1, status=1)


def test_a_dry_run_has_each_seeds_commands(cli):
    said = cli(*RUN, "--depth", 13, "--seed", 0, 1, "--dry-run")
    assert "--solver=solvers/vgg13_seed1.prototxt --weights=snapshots/vgg13_seed1/start" in said


def test_fine_tuning_takes_seeds_too(cli, model):
    cli("reproduce", *model, "--data", "photos", "--out", "run", "--seed", 0, 1, "--stretch", 0.1)
    assert list(results()["finetuned"]["seeds"]) == ["0", "1"]


@pytest.mark.parametrize(
    ("flag", "field"),
    [("corners", "fix_crop"), ("multi-scale", "multi_scale"), ("mirror", "mirror")],
)
def test_each_kind_of_crop_can_be_turned_off_alone(cli, flag, field):
    cli(*RUN_11, "--stretch", 1, "--prepare")
    assert index()["about"]["recipe"] == "The small preset"
    cli(*RUN_11, "--stretch", 1, "--prepare", f"--no-{flag}")
    assert index()["about"]["recipe"] == f"The paper recipe, changed to {field} false"


def test_a_run_keeps_the_record_of_the_command_that_trained_it(cli):
    cli(*RUN_11)
    cli(*RUN_11, "--keep-snapshots", 9)
    training = index()["measured"]["vgg11"]["training"]
    assert training["command"] == " ".join(map(str, ("placesvgg", *RUN_11)))
    assert training["versions"]["placesvgg"] == __version__
    assert torch.__version__.startswith(training["versions"]["torch"])
    assert "CPU" in training["hardware"]["devices"] and training["settings"]["max_iter"] == "9"


def test_the_disk_is_forecast_and_only_the_last_snapshots_stay(cli, updates):
    full = ("reproduce", "--data", "photos", "--out", "run", "--depth", 11, "--dry-run")
    assert "8.2 GB" in cli(*full) and "4.1 GB" in cli(*full, "--keep-snapshots", 2, "--seed", 0, 1)

    def kept():
        return sorted(int(p.stem.rpartition("_")[2]) for p in Path("run").rglob("*.solverstate"))

    updates.stop_at = 5
    cli(*RUN_11, "--keep-snapshots", 3, status=130)
    assert kept() == [updates.count - n for n in (2, 1, 0)]
    cli(*RUN_11, "--keep-snapshots", 1)
    assert kept() == [9] and updates.count == 9
    # By hand, the run's model is spared.
    for old, new in ((9, 12), (12, 14)):
        edit(SOLVER, f"max_iter: {old}", f"max_iter: {new}")
        cli("train", "--solver", SOLVER, "--snapshot", "latest", "--keep-snapshots", 1)
    assert kept() == [9, 12, 14] and results()["vgg11"]["iteration"] == 9


def test_curves_go_to_a_table_and_to_tensorboard(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli(*RUN_11)
    for _ in range(2):
        cli("report", "run", "--csv", "curves.csv", "--tensorboard", "events")
    rows = [line.split(",") for line in Path("curves.csv").read_text().splitlines()]
    listed = [float(value) for _, curve, _, value in rows if curve == "validation loss"]
    events = EventAccumulator("events/vgg11").Reload().Scalars("validation/loss")
    assert len(listed) == 9 and [event.value for event in events] == pytest.approx(listed)
    before = contents("photos")
    assert "is not" in cli("report", "run", "--tensorboard", "photos", status=1)
    assert contents("photos") == before


@pytest.mark.parametrize("recipe", ["paper", "modern"])
def test_the_net_that_is_scored_is_the_one_that_was_edited(cli, recipe):
    command, net = (*RUN_11, "--recipe", recipe), Path("run/models/vgg11/train_val.prototxt")
    cli(*command, "--prepare")
    before = contents("run/models")
    text = net.read_text()
    net.write_text(text.replace("pool: MAX", "pool: AVE").replace("output: 8\n", "output: 12\n"))
    cli(*command)
    snapshots = sorted(Path("run/snapshots").rglob("*.caffemodel"))
    trained, scored = (
        evaluation(cli, "--model", model, "--data", "run/data/val_lmdb")["scores"]
        for model in (snapshots[-1], "run")
    )
    assert np.allclose(trained, scored, atol=1e-5)
    net.write_text(text)
    cli(*command, "--prepare")
    assert contents("run/models").items() >= before.items()
    net.write_text(text.replace("pool: MAX", "pool: AVE"))
    edit("run/models/vgg11/deploy.prototxt", "VGG-11", "Mine")
    assert "is not the net that" in cli(*command, "--prepare")
