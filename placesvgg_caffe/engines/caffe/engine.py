"""The caffe engine."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from ...data.fed_net import FedNet
from ...data.run_inputs import RunInputs
from ...formats.dialects import Dialect
from ...formats.weights import Weights
from ...model.loading import Observer
from ...model.model import TrainedModel
from ...net.solver import SolverFile
from ...runtime.errors import InputError
from ...runtime.signals import Effects
from ..options import Compute
from ..protocol import Engine, Scorer, Sharing, Trainer
from ..tasks import Measurement, Training
from . import commands, launch
from .install import NotInstalled, find_caffe
from .misreading import misread_by_caffe, opened_twice
from .rejection import rejected_by
from .scorer import CaffeScorer, observe
from .training import train


class CaffeEngine(Engine):
    mixes_grey_and_colour = False
    trains_torch_dialect = False

    def __init__(self, options: Compute) -> None:
        if options.precision == "bf16":
            raise InputError("Caffe computes in float32 only; bf16 needs the torch engine")
        if options.compiles:
            raise InputError("--compile needs the torch engine")
        self.options = options

    @property
    def _dialect(self) -> Dialect:
        return self.options.dialect or find_caffe().dialect

    @property
    def observe(self) -> Observer:
        return observe

    def gpu_count(self) -> int:
        return find_caffe().gpus

    def require_gpus(self) -> None:
        # Scoring needs only pycaffe, which then reports an absent GPU itself.
        with suppress(NotInstalled):
            highest, count = max(self.gpus()), self.gpu_count()
            if highest >= count:
                raise InputError(
                    f"--gpu asks for GPU {highest}, but {find_caffe()} finds {count or 'none'}"
                )

    def refusals(self, run: RunInputs) -> Iterator[str]:
        installed = None if self.options.dialect else find_caffe()
        problems = list(rejected_by(self._dialect, installed, run))
        for net in (run.train, *run.tests):
            problems += misread_by_caffe(net, run.solver.base)
        problems += opened_twice(run)
        if not problems and not self.options.dialect:
            try:
                commands.launcher(find_caffe(), run.solver, self.gpus(), self.options)
            except InputError as error:
                problems.append(str(error))
        return iter(problems)

    def testing_devices(self, replicas: int) -> int:
        return replicas if self._dialect.lists_devices else 1

    def share(self, usual: int, wanted: int | None) -> Sharing:
        caffe, named = find_caffe(), self.gpus()
        usable = named or ([] if self.options.wants_cpu else list(range(caffe.gpus)))
        count = wanted or len(named) or self._most_devices(min(len(usable), usual))
        is_fork = caffe.dialect.lists_devices
        # Only the fork can spread a batch over CPU processes.
        is_short = count > max(1, len(usable)) and (bool(usable) or not is_fork)
        if is_short and not self.options.only_plans:
            raise InputError(
                f"--gpus is {count}, but {caffe} has {len(usable) or 'no'} GPUs to use"
            )
        used = tuple(range(count) if is_short else usable[:count])
        if not self.options.only_plans:
            commands.require_devices(caffe, count, used, listed=range(count))
        lets_solver_choose = is_fork and not named
        training = self if lets_solver_choose else CaffeEngine(replace(self.options, gpus=used))
        scoring = CaffeEngine(replace(self.options, gpus=used[:1]))
        return Sharing(count, not usable, caffe.dialect, training, scoring)

    @staticmethod
    def _most_devices(limit: int) -> int:
        if limit < 2 or not find_caffe().joins_devices:
            return 1
        return 4 if limit >= 4 else 2

    def scorer(self, model: TrainedModel, blob: str, slot: int = 0) -> Scorer:
        gpus = self.gpus()
        return CaffeScorer(model, blob, gpus[slot % len(gpus)] if gpus else None)

    def command(self, solver: SolverFile, training: Training) -> list[str]:
        if commands.must_be_told_cpu(find_caffe(), solver, self.options):
            raise InputError(
                f"no command line keeps Caffe off the GPU. Put 'solver_mode: CPU' in {solver.path}"
            )
        for named, used in solver.moved.items():
            raise InputError(
                f"no command line tells Caffe that {named} is now {used}. Correct {solver.path}"
            )
        return commands.training(find_caffe(), solver, training, self.gpus(), self.options)

    @contextmanager
    def trainer(self, run: RunInputs, training: Training) -> Iterator[Trainer]:
        devices = f"{find_caffe().dialect.title}; devices: {run.solver.replicas(self.processes())}"
        yield Trainer(
            True, "fp32", devices, partial(train, run, training, self.gpus(), self.options)
        )

    def measure(self, job: Measurement, net: FedNet, weights: Weights) -> None:
        caffe = find_caffe()
        if problems := list(misread_by_caffe(net, job.base)):
            raise InputError("\n".join(problems))
        launch.follow(caffe, commands.measuring(caffe, job, self.gpus()), job.base, Effects())


ENGINE = CaffeEngine
