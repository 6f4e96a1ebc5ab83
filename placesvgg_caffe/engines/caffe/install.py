"""Finding the user's Caffe, and asking it what it is."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from ...formats.dialects import BVLC, FORK, Dialect
from ...formats.prototxt import render
from ...formats.schema import Message
from ...runtime.errors import InputError

# Only the fork's parser knows fix_crop.
_PROBE = """layer { name: "probe" type: "DummyData" top: "probe" transform_param { fix_crop: true }
    dummy_data_param { num: 1 channels: 1 height: 1 width: 1 } }"""
# A training of no iterations, which gets as far as joining its GPUs.
_EMPTY_SOLVER = """lr_policy: "fixed" max_iter: 0 snapshot_after_train: false net_param {
    layer { name: "x" type: "DummyData" top: "x" dummy_data_param { shape { dim: 1 dim: 1 } } }
    layer { name: "y" type: "InnerProduct" bottom: "x" top: "y" loss_weight: 1
        inner_product_param { num_output: 1 } } }"""
_LAST_FIELD = "end_of_probe"


class NotInstalled(InputError):
    pass


def _find(variable: str, name: str, what: str) -> str:
    """The program in `variable`, else in `make caffe`'s folder, else on the PATH."""
    given = os.environ.get(variable)
    for candidate in [given] if given else [f".caffe/bin/{name}", name]:
        if found := shutil.which(os.path.expanduser(candidate)):
            return os.path.abspath(found)
    if given:
        raise InputError(f"{variable} is {given}, which is not a program. It must name {what}")
    raise NotInstalled(f"Caffe is not installed: set {variable} to {what}, or run 'make caffe'")


def find_python() -> str:
    return _find("CAFFE_PYTHON", "python3", "a Python that can import caffe")


def reason(lines: Iterable[str]) -> str:
    """Why Caffe ended: its fatal and error lines, or else the last ones."""
    lines = [line.rstrip() for line in lines if line.strip() and not line.lstrip().startswith("@")]
    grave = [line for line in lines if re.match(r"[EF]\d{4}|\[libprotobuf ERROR|\w+Error\b", line)]
    return "\n".join(line.rpartition("] ")[2] for line in (grave or lines)[-3:]) or "no message"


def environment() -> dict[str, str]:
    """We follow Caffe by its log, which many a shell's profile silences."""
    return {**os.environ, "GLOG_minloglevel": "0", "GLOG_logtostderr": "1"}


def _ask(*command: str) -> tuple[int, str]:
    # The fork is stopped by its parser or ends at once; the limit is for a broken MPI.
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
            env=environment(),
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} did not answer within two minutes") from None
    return done.returncode, done.stdout + done.stderr


@contextmanager
def _scratch_file(text: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder) / "probe.prototxt"
        probe.write_text(text)
        yield probe


@dataclass(frozen=True)
class Caffe:
    program: str
    dialect: Dialect
    has_mpi: bool

    @cached_property
    def gpus(self) -> int:
        count = 0
        while count < 16 and _ask(self.program, "device_query", f"--gpu={count}")[0] == 0:
            count += 1
        return count

    @cached_property
    def joins_devices(self) -> bool:
        """Whether it can train one net on several."""
        if self.dialect is FORK:
            return self.has_mpi
        with _scratch_file(_EMPTY_SOLVER) as solver:
            _, output = _ask(self.program, "train", f"--solver={solver}", "--gpu=0,1")
        return "USE_NCCL" not in output

    @cached_property
    def layer_types(self) -> frozenset[str]:
        """Empty if it does not list them."""
        with _scratch_file('layer { name: "probe" type: "NoSuchLayer" top: "probe" }') as probe:
            _, output = _ask(self.program, "time", f"--model={probe}")
        listed = re.search(r"known types: (.*)\)", output)
        return frozenset(listed[1].split(", ") if listed else ())

    def complaint(self, message: Message, is_solver: bool) -> str | None:
        """What its parser says against a net or a solver. The file ends in a field that no Caffe
        has, so that nothing is run; to stop only there is to accept the rest."""
        with _scratch_file(f"{render(message)}{_LAST_FIELD}: 0\n") as probe:
            words = ("train", f"--solver={probe}") if is_solver else ("time", f"--model={probe}")
            _, output = _ask(self.program, *words)
        found = re.search(r"Error parsing text-format \S+ \d+:\d+: (.*)", output)
        if not found or _LAST_FIELD in found[1]:
            return None
        unknown = re.search(r'no field named "(\w+)"', found[1])
        return unknown[1] if unknown else f"it: {found[1]}"

    def __str__(self) -> str:
        build = "" if self.dialect is BVLC else " with MPI" if self.has_mpi else " without MPI"
        return f"{self.dialect.title}{build} ({self.program})"


def find_caffe() -> Caffe:
    return _identify(_find("CAFFE_BIN", "caffe", "the caffe program"))


@cache
def _identify(program: str) -> Caffe:
    with _scratch_file(_PROBE) as probe:
        status, output = _ask(program, "time", f"--model={probe}", "--iterations=1")
    if 'no field named "fix_crop"' in output:
        return Caffe(program, BVLC, has_mpi=False)
    if status:
        raise InputError(f"{program} does not run: {reason(output.splitlines())}")
    return Caffe(program, FORK, has_mpi="MPI support" in output)
