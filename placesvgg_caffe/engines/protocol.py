"""All that a job may ask of an engine: what it accepts, to score, and to train."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..data.fed_net import FedNet
from ..data.run_inputs import RunInputs
from ..data.views import View
from ..formats.dialects import Dialect
from ..formats.weights import Weights
from ..model.loading import Observer
from ..model.model import TrainedModel
from ..model.provenance import Provenance
from ..net.solver import SolverFile
from ..runtime.errors import InputError
from .options import Compute
from .tasks import Measurement, Training, Written


class Scorer(Protocol):
    """It takes whole images, so that their views can share work."""

    description: str

    def start(self, images: np.ndarray, views: Sequence[View]) -> Callable[[], np.ndarray]:
        """Begin on N x H x W x C pixels. Calling the result waits for their N x views x D values
        of one blob, so a GPU can be given its next batch first."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Trainer:
    """One process of a training that is ready to start."""

    leads: bool  # whether it is the one that logs and writes
    precision: str
    description: str  # of its devices
    train: Callable[[Provenance, Written], None]  # each snapshot gets this record


@dataclass(frozen=True)
class Sharing:
    """How a recipe's batch is shared among the devices that are there."""

    devices: int  # that its solver is written for
    on_cpu: bool  # whether that solver has to say so
    dialect: Dialect
    training: "Engine"
    scoring: "Engine"


class Engine(Protocol):
    options: Compute
    mixes_grey_and_colour: bool  # in one database, without being told to
    trains_torch_dialect: bool

    @property
    def observe(self) -> Observer | None:
        """None if it runs only the layers that we know."""
        return None

    def gpu_count(self) -> int: ...

    def gpus(self) -> list[int]:
        """Those that the options name."""
        if self.options.gpus != "all":
            return list(self.options.gpus or ())
        if count := self.gpu_count():
            return list(range(count))
        raise InputError(f"--gpu all: the {self.options.engine} engine finds no GPU")

    def require_gpus(self) -> None:
        """Fail unless the GPUs that the options name are there."""

    def processes(self) -> int:
        return self.options.ranks or max(1, len(self.gpus()))

    def refusals(self, run: RunInputs) -> Iterator[str]:
        """Whatever it could not honour in a training, or would misread."""

    def testing_devices(self, replicas: int) -> int:
        """How many of a training's devices take part in its tests."""

    def share(self, usual: int, wanted: int | None) -> Sharing:
        """`usual` is the recipe's number of devices, and `wanted` the user's."""

    def get_ready(self) -> None:
        """Do the slow part of making a first scorer. Another thread may read a model meanwhile."""
        return

    def scorer(self, model: TrainedModel, blob: str, slot: int = 0) -> Scorer:
        """`slot` counts the processes on this machine, each of which takes the next GPU."""

    def command(self, solver: SolverFile, training: Training) -> list[str]:
        """The command line of a training, to be run in the solver's base folder."""

    def trainer(self, run: RunInputs, training: Training) -> AbstractContextManager[Trainer]: ...

    def measure(self, job: Measurement, net: FedNet, weights: Weights) -> None:
        """Log what `caffe test` or `caffe time` would."""
