"""The torch engine. Its modules are imported late, so that `check` does not wait for PyTorch."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING

from ...data.fed_net import FedNet
from ...data.run_inputs import RunInputs
from ...formats.dialects import FORK
from ...formats.schema import choice
from ...formats.weights import Weights
from ...model.model import TrainedModel
from ...net.fillers import TYPES as FILLERS
from ...net.missing import Missing, describe, missing_fields
from ...net.solver import POLICIES, SolverFile
from ...runtime import cluster
from ...runtime.errors import InputError
from ...runtime.launchers import find_place
from ..options import Compute
from ..protocol import Engine, Scorer, Sharing, Trainer
from ..tasks import Measurement, Training
from .training.rules import RULES

if TYPE_CHECKING:
    from .devices import Device

log = logging.getLogger(__name__)


class TorchEngine(Engine):
    mixes_grey_and_colour = True
    trains_torch_dialect = True

    def __init__(self, options: Compute) -> None:
        self.options = options
        self.device = cache(self._open_device)

    @classmethod
    def beside(cls, other: Engine) -> "TorchEngine":
        """For what only PyTorch can do. Another engine's GPUs may be of no use to it."""
        if isinstance(other, cls):
            return other
        return cls(Compute(gpus=() if other.options.wants_cpu else None))

    def gpu_count(self) -> int:
        from . import cards

        return cards.gpu_count()

    def require_gpus(self) -> None:
        from . import cards

        cards.require(self.gpus())

    def processes(self) -> int:
        launched = find_place().size
        return launched if launched > 1 else super().processes()

    def refusals(self, run: RunInputs) -> Iterator[str]:
        solver, spec = run.solver, run.solver.spec
        policy = f"the lr_policy '{spec.lr_policy}', which must be one of {', '.join(POLICIES)}"
        refused = {
            f"the {solver.method} solver": solver.method.upper() not in RULES,
            policy: spec.lr_policy not in POLICIES,
            "snapshot_diff": spec.snapshot_diff,
            "debug_info": spec.debug_info,
            "group_id": len(set(spec.group_id)) > 1,
        }
        missing = [Missing(what) for what, is_used in refused.items() if is_used]
        missing += missing_fields(solver.without_nets())
        for net in (run.train, *run.tests):
            missing += net.graph.missing
        for layer in run.train.graph.learned:
            drawn = layer.params if layer.name in run.start.fresh else ()
            unknown = [param.filler.type for param in drawn if param.filler.type not in FILLERS]
            missing += [Missing(f"the {kind} filler", layer.name) for kind in unknown]
        if missing:
            yield describe(f"{solver.path}, with {run.train.graph.origin},", missing)
        if rule := RULES.get(solver.method.upper()):
            for problem in rule.problems(spec):
                yield f"{solver.path}: the {solver.method} solver {problem}"
            histories = rule.histories * len(run.train.graph.params)
            if run.state and not missing and len(run.state.history) != histories:
                yield (
                    f"{run.snapshot} was written by another type of solver than {solver.method}. "
                    "Start from its caffemodel with --weights"
                )
        named, ranks = len(self.gpus()), self.options.ranks or 0
        if 0 < named < ranks:
            yield f"{ranks} ranks need a GPU each, but --gpu names {named}"

    def testing_devices(self, replicas: int) -> int:
        return replicas

    def share(self, usual: int, wanted: int | None) -> Sharing:
        """The solver keeps its devices; the processes that exist stand in for the others."""
        named = self.gpus()
        devices = wanted or max(usual, len(named))
        if len(named) > devices:
            raise InputError(f"--gpu names {len(named)} GPUs, but --gpus is {devices}")
        used = named
        if self.options.gpus is None:
            used = list(range(min(self.gpu_count(), devices)))
        training = TorchEngine(replace(self.options, gpus=tuple(used) or self.options.gpus))
        if used and not self.options.only_plans:
            training.require_gpus()
            training.device(0)  # any other fault must show before the packing too
        scoring = TorchEngine(replace(training.options, precision=None))
        return Sharing(devices, False, FORK, training, scoring)

    def _open_device(self, slot: int) -> "Device":
        """For scoring, which unlike training is short enough to fall back on the CPU."""
        from . import cards
        from .devices import Device

        try:
            return Device() if self.options.wants_cpu else cards.choose(self.gpus(), slot)
        except cards.Unusable as error:
            if self.options.names_gpus:
                raise
            log.warning(f"Using the CPU, because {error}")
            return Device()

    def get_ready(self) -> None:
        import_module("torch")

    def scorer(self, model: TrainedModel, blob: str, slot: int = 0) -> Scorer:
        from .devices import DTYPES
        from .scorer import TorchScorer

        dtype = DTYPES[self.options.precision or "fp32"]
        device = self.device(slot)
        return TorchScorer(model.graph, model.weights, model.preparation, blob, device, dtype)

    def command(self, solver: SolverFile, training: Training) -> list[str]:
        options = self.options
        words = ["placesvgg", "train", f"--solver={solver.from_base(solver.path)}"]
        if options.gpus is not None:
            words.append(f"--gpu={','.join(map(str, self.gpus())) or 'none'}")
        if options.precision:
            words.append(f"--precision={options.precision}")
        if options.compiles:
            words.append("--compile")
        if training.keep:
            words.append(f"--keep-snapshots={training.keep}")
        if training.snapshot:
            words.append(f"--snapshot={solver.from_base(training.snapshot)}")
        return words + [f"--weights={solver.from_base(path)}" for path in training.weights]

    @contextmanager
    def trainer(self, run: RunInputs, training: Training) -> Iterator[Trainer]:
        _, *arguments = self.command(run.solver, training)
        with cluster.ranks(self.processes(), arguments, run.solver.base) as place:
            from .group import join
            from .training.agreement import require_one_training
            from .training.setting import Setting
            from .training.solver import solve

            device = self._training_device(run.solver, place.local_rank)
            precision = self.options.precision or ("bf16" if device.has_bfloat16() else "fp32")
            with join(place) as group:
                require_one_training(run, group)
                group.connect(device)
                setting = Setting(group, device, precision, self.options.compiles)
                train = partial(solve, run, setting, training.effects)
                yield Trainer(place.rank == 0, precision, setting.description, train)

    def _training_device(self, solver: SolverFile, slot: int) -> "Device":
        from . import cards
        from .devices import Device

        solver_wants_cpu = choice(solver.spec, "solver_mode") == "CPU"
        if self.options.wants_cpu or (solver_wants_cpu and not self.options.names_gpus):
            return Device()
        return cards.choose(self.gpus(), slot, solver.spec.device_id)

    def measure(self, job: Measurement, net: FedNet, weights: Weights) -> None:
        from .devices import DTYPES
        from .measure import measure

        measure(job, net, weights, self.device(0), DTYPES[self.options.precision or "fp32"])


ENGINE = TorchEngine
