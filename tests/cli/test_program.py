"""Rules about the program as a whole."""

import ast
import os
import re
import resource
import struct
import sys
import zlib
from pathlib import Path

import pytest
from helpers import PROGRAM, ROOT, run

from placesvgg_caffe.cli import COMMANDS

PACKAGE = ROOT / "placesvgg_caffe"
LIGHT = """
import sys
from placesvgg_caffe.cli import main
assert "numpy" not in sys.modules
assert main(["generate", "--depth", "11"]) == 0 and "numpy" not in sys.modules
assert main(["pack", "photos/val", "db"]) == 0
assert main(["transplant", "init.caffemodel", "net.prototxt", "out", "--layers", "conv1"]) == 0
assert main(["check", "--solver", "solver.prototxt"]) == 0
print("heavy:", sorted({"torch", "sklearn", "matplotlib", "scipy"} & set(sys.modules)))
"""


def test_light_commands_import_nothing_heavy(workshop):
    assert "heavy: []" in run(sys.executable, "-c", LIGHT)


def test_imports_go_downwards_and_only_the_engine_has_torch():
    below = {"runtime": set(), "formats": set(), "net": {"formats"}, "data": {"formats"}}
    below |= dict.fromkeys(("engine", "pycaffe"), frozenset({"formats", "net", "data"}))
    below["model"] = {"formats", "net", "data", "engine", "pycaffe", "options"}
    below["vgg"] = {"formats", "net", "data", "model"}
    for path in PACKAGE.rglob("*.py"):
        part, text = path.relative_to(PACKAGE).parts[0], path.read_text()
        assert part == "engine" or not re.search(r"^\s*(import|from) torch", text, re.M), path
        assert part == "cli" or not re.search(r"\bprint\(", text), path
        for node in ast.walk(ast.parse(text)):
            if part in below and isinstance(node, ast.ImportFrom) and node.level == 2:
                assert (node.module or "").partition(".")[0] in below[part] | {"runtime"}, path


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_names_every_flag(cli, command):
    manual = (ROOT / "docs/commands.md").read_text()
    assert f"placesvgg {command}" in manual
    assert not {
        flag for flag in re.findall(r"--[a-z_-]+", cli(command, "--help")) if flag not in manual
    }


def huge_png(side):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(10**6)))
        + chunk(b"IEND", b"")
    )


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (700 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize(
    ("name", "content", "command", "cause"),
    [
        ("in/a/x.png", huge_png(20_000), "pack in db", "too many pixels"),
        ("in/a/x.png", 1 << 30, "pack in db", "limit of 512 MiB"),
        ("list", 3 << 30, "pack list db", "limit of"),
        ("s", 1 << 30, "check --solver s", "limit of 8 MiB"),
        (
            "s",
            b"net_param { " + b"layer { " * 500_000,
            "check --solver s",
            "the field layer of Layer",
        ),
        ("w", 3 << 30, "check --solver solver.prototxt --weights w", "limit of 2,048 MiB"),
        ("w", b"\x08\x00" * 5_000_000, "check --solver solver.prototxt --weights w", "not a Caffe"),
    ],
    ids=["pixels", "image", "list", "prototxt", "nesting", "weights", "fields"],
)
def test_input_past_a_limit_is_refused_within_a_cap(workshop, name, content, command, cause):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else b"")
    if isinstance(content, int):
        os.truncate(name, content)
    assert cause in run(*PROGRAM, *command.split(), status=1, preexec_fn=capped)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("generate --stretch 1e9", "--stretch 1e+09"),
        ("reproduce --data photos --out run --stretch 1e9", "--stretch 1e+09"),
        ("reproduce --data photos --out run --weights .", ". is not a file"),
    ],
)
def test_odd_flags_get_a_message(cli, photos, command, cause):
    assert cause in cli(*command.split(), status=1)
    assert os.listdir() == ["photos"]
