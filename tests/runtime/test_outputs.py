"""A command replaces only what it made."""

import errno
import fcntl
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    PROGRAM,
    ROOT,
    RUN_11,
    contents,
    each_engine,
    edit,
    run,
    snapshot,
    start,
    torch_vgg,
    wait_for,
    write_solver,
)

from placesvgg_caffe import read_weights, write_weights
from placesvgg_caffe.cli import COMMANDS, _parser
from placesvgg_caffe.runtime.locks import locked

MODEL = "--model deploy.prototxt --weights init.caffemodel --mean mean.npy --labels names.txt"
# A call of each command that has outputs, with as many inputs as it takes and no output.
CALLS = {
    "demo": "--data photos",
    "reproduce": f"{MODEL} --data photos --transfer photos",
    "generate": "--depth 11 --labels names.txt --mean mean.npy --val-db val_db",
    "pack": "list.txt --root photos --labels names.txt",
    "transplant": "init.caffemodel net.prototxt --layers conv1",
    "evaluate": f"{MODEL} --data list.txt --root photos",
    "features": f"{MODEL} --data val_db",
    "transfer": f"{MODEL} --data photos",
    "predict": f"{MODEL} photos/val/city/0.png",
    "import": "vgg.pth --labels names.txt",
    "export": MODEL,
    "report": "solver.log",
    "compare": "run",
}
# What those calls read without naming it.
UNNAMED = ["deploy.json", "val_db/data.mdb", "val_db/pack.json", "photos/val/city/1.png"]


def output_flags(command):
    parser = _parser(command)._subparsers._group_actions[0].choices[command]
    return [action for action in parser._actions if action.dest in parser.get_default("outputs")]


def spellings(path):
    link, hard_link = Path(f"link{path.suffix}"), Path(f"hard{path.suffix}")
    for name in (link, hard_link):
        name.unlink(missing_ok=True)
    link.symlink_to(path)
    os.link(path, hard_link)
    return [path, Path("photos/..").absolute() / path, link, hard_link]


@pytest.mark.parametrize("command", [name for name in COMMANDS if output_flags(name)])
def test_no_output_touches_any_input(cli, workshop, command):
    np.save("mean.npy", np.full((16, 16), 1 / 16, np.float32) * 1600)
    Path("names.txt").write_text("beach\ncity\nforest\n")
    Path("list.txt").write_text("val/city/1.png 1\nval/beach/1.png 0\n")
    Path("deploy.json").write_text('{"format": 1, "mean": [100], "size": 16}')
    Path("solver.log").write_text("I0101 1 solver.cpp:1] Iteration 0, loss = 1\n")
    torch.save(torch_vgg(False).state_dict(), "vgg.pth")
    call = CALLS[command].split()
    inputs = [Path(word) for word in (*call, *UNNAMED) if Path(word).is_file()]
    forced = ["--overwrite"] if "--overwrite" in cli(command, "--help") else []
    before = contents()
    for flag in output_flags(command):
        for path in inputs:
            is_named = str(path) in call
            for spelling in spellings(path):
                positional = 1 + (command == "transplant")
                arguments = [*call, *flag.option_strings[:1], spelling]
                if not flag.option_strings:
                    arguments = [*call[:positional], spelling, *call[positional:]]
                message = cli(command, *arguments, *forced * is_named, status=1)
                assert str(spelling) in message or spelling.name in message, message
    after = contents()
    assert all(after[path] == content for path, content in before.items())
    assert {path.stem for path in after.keys() - before.keys()} <= {"link", "hard"}


def test_every_path_that_a_command_writes_is_declared_as_an_output():
    """An undeclared one would count as an input, and escape the walk above."""
    for command in COMMANDS:
        parser = _parser(command)._subparsers._group_actions[0].choices[command]
        for action in parser._actions:
            says_so = re.match(r"write |gets |the \w+ to (write|make)", action.help or "")
            assert not says_so or action.dest in parser.get_default("outputs"), (
                command,
                action.dest,
            )


def test_nothing_but_the_guard_writes_or_deletes():
    changes = re.compile(
        r"\.(unlink|rename|rmdir|symlink_to|write_bytes|touch|truncate)\(|rmtree|shutil\.(move|copy2?)\("
        r"|os\.(remove|replace)\(|open\([^)]*\"[wax]b?\"|\w\.write_text\(|np\.save\w*\(\w*path|imwrite"
    )
    # Scratch files in a temporary folder, and members of an archive that the guard has opened.
    harmless = re.compile(
        r"probe\.write_text|self\._log\.open|archive\.open|outputs\.write_text|fdopen"
    )
    for path in (ROOT / "placesvgg_caffe").rglob("*.py"):
        if path.name not in ("outputs.py", "locks.py"):
            for line in path.read_text().splitlines():
                assert not changes.search(line) or harmless.search(line), (path, line)


RESULTS = [
    ("evaluate", "--data", "val_db", "--json"),
    ("evaluate", "--data", "val_db", "--scores"),
    ("features", "--data", "val_db", "--out"),
    ("transfer", "--data", "photos", "--json"),
    ("predict", "photos/val", "--json"),
]


def test_only_an_earlier_result_of_the_same_kind_is_replaced(cli, model):
    others = ["photos/train/city/0.png", "train_db/pack.json", "notes.json", "mine.npy", "mine.npz"]
    Path("notes.json").write_text('{"top1": 3}')
    np.save("mine.npy", np.ones((6, 3), np.float32))
    np.savez("mine.npz", features=np.ones(3))
    for number, (command, *flags) in enumerate(RESULTS):
        Path(f"result{number}").touch()
        for _ in range(2):
            cli(command, *model, *flags, f"result{number}")
    before = contents()
    for number, (command, *flags) in enumerate(RESULTS):
        for name in [*others, *(f"result{n}" for n in range(len(RESULTS)) if n != number)]:
            assert f"{name} exists and is not" in cli(command, *model, *flags, name, status=1)
    assert contents() == before


def test_scores_that_are_also_the_mean_are_an_input(cli, model):
    Path("list").write_text("photos/val/city/0.png 1\n")
    cli("evaluate", *model, "--data", "list", "--scores", "m.npy")
    Path("deploy.json").write_text('{"format": 1, "mean": "m.npy"}')
    evaluate = ("evaluate", *model, "--data", "list", "--scores", "m.npy")
    assert "m.npy is an input" in cli(*evaluate, status=1)
    assert "two outputs" in cli(*evaluate[:-1], "x", "--json", "./x", status=1)


def test_a_named_link_leads_to_the_earlier_result_and_streams_are_written_to(cli, model):
    cli("predict", *model, "photos/val/city", "--json", "kept/a.json")
    Path("latest.json").symlink_to("kept/a.json")
    cli("predict", *model, "photos/val", "--json", "latest.json")
    assert (
        Path("latest.json").is_symlink() and len(json.loads(Path("kept/a.json").read_text())) == 6
    )
    cli("predict", *model, "photos/val", "--json", "/dev/null")
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        subprocess.run(
            [*PROGRAM, "predict", *model, "photos/val", "--json", "/dev/stdout"], stdout=log
        )
    assert Path("log").read_text().startswith('earlier\n[\n  {\n    "image"')


def test_heat_maps_pass_over_photographs_and_are_no_photographs_themselves(cli, model):
    shutil.copyfile("photos/val/city/1.png", "photos/val/city/0_heatmap.jpg")
    before = contents("photos")
    for _ in range(2):
        cli("predict", *model, "photos/val/city", "--heatmap", "photos/val/city")
    after = contents("photos")
    assert all(after[path] == content for path, content in before.items())
    new = sorted(path.name for path in after.keys() - before.keys())
    assert new == ["0_heatmap1.jpg", "0_heatmap_heatmap.jpg", "1_heatmap.jpg"]
    assert "city (3)" in cli("pack", "photos/val", "db")


def test_overwrite_sets_aside_what_could_not_be_made_again(cli, workshop):
    before = contents()
    shutil.copyfile("init.caffemodel", "mine.caffemodel")
    cli(
        "transplant",
        "init.caffemodel",
        "net.prototxt",
        "mine.caffemodel",
        "--layers",
        "fc6",
        "--overwrite",
    )
    assert contents()[Path("mine_earlier_1.caffemodel")] == before[Path("init.caffemodel")]
    Path("val_db/pack.json").unlink()
    cli("pack", "photos/train", "val_db", "--overwrite")
    assert contents()[Path("val_db_earlier_1/data.mdb")] == before[Path("val_db/data.mdb")]
    labels = ("--labels", "train_db/labels.txt")
    assert "holds an input" in cli(
        "pack", "photos/val", "train_db", *labels, "--overwrite", status=1
    )


def test_nothing_is_written_through_a_link_or_over_a_runs_nets(cli, photos):
    cli(*RUN_11)
    torch.save(torch_vgg(False).state_dict(), "vgg.pth")
    before = contents("run")
    for command in (
        ("generate", "--out", "run"),
        ("import", "vgg.pth", "--out", "run/models/vgg11"),
    ):
        assert "belongs to the run" in cli(*command, "--overwrite", status=1)
    assert "belongs to the run" in cli("generate", "--out", "run", status=1)
    for folder in ("mine", "other"):
        Path(folder).mkdir()
        Path(folder, "weights.caffemodel").symlink_to("../run/models/vgg11/weights.caffemodel")
    cli("import", "vgg.pth", "--out", "mine", "--overwrite")
    write_weights("other/weights.caffemodel", read_weights("mine/weights.caffemodel"))
    assert contents("run") == before


def test_an_earlier_import_is_replaced_only_with_overwrite(cli):
    torch.save(torch_vgg(False).state_dict(), "vgg.pth")
    cli("import", "vgg.pth", "--out", "out")
    before = contents()
    cli("import", "vgg.pth", "--out", "out", "--overwrite")
    assert contents() == before


@each_engine
def test_resuming_from_an_earlier_iteration_sets_the_later_ones_aside(cli, workshop, engine):
    train = ("train", "--engine", engine, "--solver", "solver.prototxt")
    cli(*train)
    early, late = contents()[Path("solver_iter_6.caffemodel")], snapshot("solver_iter_12")
    edit("solver.prototxt", "base_lr: 0.01", "base_lr: 0.002")
    cli(*train, "--snapshot", "solver_iter_6.solverstate")
    assert contents()[Path("solver_iter_6.caffemodel")] == early
    assert np.array_equal(snapshot("solver_earlier_1/solver_iter_12"), late)
    assert not np.array_equal(snapshot("solver_iter_12"), late)
    before = contents()
    cli(*train, "--snapshot", "solver_iter_12.solverstate")
    assert {path for path, content in contents().items() if before.get(path) != content} <= {
        Path("solver.log")
    }


def test_training_sets_aside_whatever_is_in_its_way_and_leaves_its_input(cli, workshop):
    Path("solver_iter_6.caffemodel").mkdir()
    Path("solver_labels.txt").write_text("my notes")
    shutil.copyfile("init.caffemodel", "solver_iter_900.caffemodel")
    for _ in range(2):
        cli("train", "--solver", "solver.prototxt", "--weights", "solver_iter_900.caffemodel")
    assert Path("solver_earlier_1/solver_labels.txt").read_text() == "my notes"
    assert Path("solver_iter_900.caffemodel").read_bytes() == Path("init.caffemodel").read_bytes()


def test_a_second_training_on_one_prefix_is_refused(cli, workshop):
    solver = write_solver(max_iter=10**7, snapshot=10**6)
    process = start(*PROGRAM, "train", "--solver", solver)
    try:
        wait_for(process, "Iteration 3, lr")
        assert "another process" in cli("train", "--solver", solver, status=1)
        assert [path.is_file() for path in Path().glob(".*.lock")] == [True]
    finally:
        process.kill()
        process.communicate()
    cli("train", "--solver", write_solver())
    assert not any(Path().glob(".*"))


@pytest.mark.parametrize(
    ("output", "command"),
    [
        ("db", "pack photos/val db"),
        (
            "f.npz",
            "features --model deploy.prototxt --weights init.caffemodel --data val_db --out f.npz",
        ),
        ("run/run.json", "reproduce --data photos --out run"),
    ],
)
def test_a_second_writer_of_one_output_is_refused(workshop, output, command):
    with locked(Path(output), "busy"):
        assert "another process" in run(*PROGRAM, *command.split(), status=1)


@pytest.mark.parametrize("cause", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_works(cli, photos, monkeypatch, cause):
    def refuse(*arguments):
        raise OSError(cause, os.strerror(cause))

    monkeypatch.setattr(fcntl, "flock", refuse)
    cli(*RUN_11)
    assert Path("run/report.html").exists() and not any(Path("run").rglob(".*"))
