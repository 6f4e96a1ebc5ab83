"""A solver file: its nets, its checked settings and its learning rate."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from ..formats import prototxt
from ..formats.schema import Message, choice, clone
from ..formats.solverstate import snapshot_name
from ..runtime.errors import InputError
from . import messages
from .text import read_net
from .upgrade import upgrade

_TRAIN_FIELDS = ("net", "net_param", "train_net", "train_net_param")

# lr_policy: the factor on base_lr, given the solver, the iteration and the steps passed.
POLICIES: dict[str, Callable[[Message, int, int], float]] = {
    "fixed": lambda s, i, step: 1.0,
    "step": lambda s, i, step: s.gamma**step,
    "multistep": lambda s, i, step: s.gamma**step,
    "exp": lambda s, i, step: s.gamma**i,
    "inv": lambda s, i, step: (1 + s.gamma * i) ** -s.power,
    "poly": lambda s, i, step: (1 - i / s.max_iter) ** s.power,
    "sigmoid": lambda s, i, step: 1 / (1 + math.exp(min(700, -s.gamma * (i - s.stepsize)))),
}


@dataclass(frozen=True)
class NetSource:
    written: Message  # as the file has it, before any upgrade
    origin: str
    state: Message

    @property
    def net(self) -> Message:
        return upgrade(self.written, self.origin)


@dataclass(frozen=True)
class SolverFile:
    path: Path
    base: Path  # the folder that the paths inside are relative to
    spec: Message
    train: NetSource
    tests: list[NetSource]
    moved: Mapping[str, Path]  # the nets that are not where it says, but beside it

    @property
    def prefix(self) -> str:
        """The snapshot prefix. Without one, snapshots are named after the solver."""
        given = self.spec.snapshot_prefix
        if not given:
            return str(self.path.absolute().with_suffix(""))
        return given + self.path.stem if given.endswith("/") else given

    @property
    def log_path(self) -> Path:
        return self.base / f"{self.prefix}.log"

    @property
    def method(self) -> str:
        spec = self.spec
        return spec.type if spec.HasField("type") else choice(spec, "solver_type")

    @property
    def writes_hdf5(self) -> bool:
        return choice(self.spec, "snapshot_format") == "HDF5"

    def snapshot_name(self, iteration: int, kind: str) -> str:
        return snapshot_name(self.prefix, iteration, f"{kind}.h5" if self.writes_hdf5 else kind)

    def snapshot_path(self, iteration: int, kind: str) -> Path:
        return self.base / self.snapshot_name(iteration, kind)

    def without_nets(self) -> Message:
        spec = clone(self.spec)
        for field in (*_TRAIN_FIELDS, "test_net", "test_net_param", "test_state", "test_iter"):
            spec.ClearField(field)
        return spec

    def from_base(self, path: Path) -> Path:
        """A path as a program that runs in the base folder needs it."""
        full, base = path.absolute(), self.base.absolute()
        return full.relative_to(base) if full.is_relative_to(base) else full

    def replicas(self, processes: int) -> int:
        """How many devices' batches make one update: those listed, or else one per process."""
        listed = len(self.spec.device_id)
        if 1 < listed < processes:
            raise InputError(
                f"{self.path} lists {listed} devices, too few for {processes} processes. "
                "List more, and lower iter_size or batch_size to keep the batch"
            )
        return max(listed, processes)


def learning_rate(spec: Message, iteration: int, step: int) -> tuple[float, int]:
    """The rate at an iteration, and the new value of the state's `current_step`."""
    if spec.lr_policy == "step":
        step = iteration // spec.stepsize
    elif spec.lr_policy == "multistep":
        is_reached = step < len(spec.stepvalue) and iteration >= spec.stepvalue[step]
        step = step + 1 if is_reached else step
    rate = spec.base_lr * POLICIES[spec.lr_policy](spec, iteration, step)
    if iteration < spec.warmup_iter:
        rate *= (iteration + 1) / spec.warmup_iter
    return rate, step


def read_solver(path: Path, base: Path | None = None) -> SolverFile:
    spec = prototxt.parse(path, messages.Solver())
    if problem := _problem(spec):
        raise InputError(f"{path}: {problem}")
    named = [net for net in (spec.net or spec.train_net, *spec.test_net) if net]
    folder = base or _find_base(path, spec.net or spec.train_net)
    moved = {net: _beside(path, net) for net in named if not (folder / net).exists()}

    def source(net: Message, phase: str, extra: Message) -> NetSource:
        file = moved.get(net, folder / net) if isinstance(net, str) else path
        written = prototxt.parse(file, messages.Net()) if isinstance(net, str) else net
        state = messages.State(phase=phase)
        state.MergeFrom(written.state)
        state.MergeFrom(extra)
        return NetSource(written, str(file), state)

    train = getattr(spec, _train_fields(spec)[0])
    tests = [*spec.test_net_param, *spec.test_net]
    tests += [train] * (len(spec.test_iter) - len(tests))
    states = spec.test_state or [messages.State()] * len(tests)
    return SolverFile(
        path,
        folder,
        spec,
        source(train, "TRAIN", spec.train_state),
        [source(net, "TEST", state) for net, state in zip(tests, states)],
        moved,
    )


def _train_fields(spec: Message) -> list[str]:
    return [f for f in _TRAIN_FIELDS if spec.HasField(f)]


def _problem(spec: Message) -> str | None:
    named = len(spec.test_net) + len(spec.test_net_param)
    shared = spec.HasField("net") or spec.HasField("net_param")
    counts = (spec.max_iter, spec.display, spec.snapshot, spec.test_interval, spec.base_lr)
    rules = {
        "it must name one net, with 'net' or 'train_net'": len(_train_fields(spec)) == 1,
        f"it needs an lr_policy: one of {', '.join(POLICIES)}": bool(spec.lr_policy),
        "the step policy needs a stepsize": spec.lr_policy != "step" or spec.stepsize > 0,
        f"the {spec.lr_policy} policy needs a gamma above 0": (
            spec.lr_policy not in ("step", "multistep", "exp", "inv") or spec.gamma > 0
        ),
        "iter_size, average_loss and test_iter must be 1 or more": (
            min(spec.iter_size, spec.average_loss, *spec.test_iter) >= 1
        ),
        "base_lr, max_iter, display, snapshot and test_interval cannot be negative": (
            min(counts) >= 0
        ),
        "warmup_iter, statistics_iter, muon_lr_mult and muon_weight_decay cannot be negative": (
            min(spec.warmup_iter, spec.statistics_iter, spec.muon_lr_mult, spec.muon_weight_decay)
            >= 0
        ),
        "regularization_type must be L1 or L2": spec.regularization_type in ("L1", "L2"),
        "each test net needs one test_iter": (
            len(spec.test_iter) >= named if shared else len(spec.test_iter) == named
        ),
        "test_iter needs a test_interval": not spec.test_iter or spec.test_interval > 0,
        "give one test_state per test net": len(spec.test_state) in (0, len(spec.test_iter)),
    }
    return next((problem for problem, holds in rules.items() if not holds), None)


def _find_base(path: Path, net: str) -> Path:
    """Caffe resolves paths against the working directory. If the net is not there, the folder
    that the solver was written for is its own or the one above."""
    if not net or (Path(net).is_absolute() and Path(net).exists()):
        return Path()
    folders = (Path(), path.parent, path.resolve().parent.parent)
    found = [folder for folder in folders if (folder / net).is_file()]
    if not found:
        return base_of_data(_beside(path, net), folders)
    for other in found[1:]:
        if (other / net).read_bytes() != (found[0] / net).read_bytes():
            raise InputError(
                f"{path}: its net could be {(found[0] / net).absolute()} or {other / net}, which "
                "differ. Run from the folder that it was written for, or make the path absolute"
            )
    return found[0]


def _beside(solver: Path, net: str) -> Path:
    file = solver.parent / PureWindowsPath(net).name
    if not file.is_file():
        raise InputError(
            f"{solver}: its net {net} is neither in the working directory nor beside it"
        )
    return file


def base_of_data(net: Path, folders: Sequence[Path]) -> Path:
    """The first folder from which a net's first source can be found."""
    layers = read_net(net).layer
    blocks = [
        block for x in layers for block in (x.data_param, x.image_data_param, x.hdf5_data_param)
    ]
    source = next((block.source for block in blocks if block.source), "")
    return next((folder for folder in folders if (folder / source).exists()), Path())
