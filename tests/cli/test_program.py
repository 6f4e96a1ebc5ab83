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
from placesvgg_caffe.engines.options import ENGINES
from placesvgg_caffe.net.layers import TYPES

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


LAYOUT = ["cli", "jobs", "vgg", "engines", "model", "data", "net", "formats", "runtime"]


def imports_of(path):
    """The full name of everything that a file imports, wherever in the file."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*start, *module, alias.name] for alias in node.names)


def test_the_root_holds_only_the_public_names():
    entries = {path.name for path in PACKAGE.iterdir() if any(path.rglob("*.py")) or path.is_file()}
    assert entries == {*LAYOUT, "__init__.py", "__main__.py", "py.typed"}


def test_imports_go_downwards_and_only_its_engine_has_torch():
    for path in PACKAGE.glob("*/**/*.py"):
        part = path.relative_to(PACKAGE).parts[0]
        allowed = [*LAYOUT[LAYOUT.index(part) :], "__version__"]
        for name in imports_of(path):
            assert name[0] != PACKAGE.name or name[1] in allowed, (path, name)
            assert "torch" not in name[:1] or path.is_relative_to(PACKAGE / "engines/torch"), path
        assert part == "cli" or not re.search(r"\bprint\(", path.read_text()), path


def test_no_code_tests_the_name_of_a_layer_type_or_of_an_engine():
    for path in PACKAGE.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        tests = [node for node in nodes if isinstance(node, ast.Compare)]
        named = {n.value for t in tests for n in ast.walk(t) if isinstance(n, ast.Constant)}
        assert not named & set(TYPES), path
        is_job = "jobs" in path.parts and "format1" not in path.parts  # old runs name an engine
        assert not (is_job and named & set(ENGINES)), path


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
