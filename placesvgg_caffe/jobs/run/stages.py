"""What happens to one model: generate, start, train, evaluate, transfer."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...data.records import Records
from ...formats.solver import SolverFile, read_solver
from ...formats.solverstate import read_state, saved_states, snapshot_name, weights_of
from ...formats.weights import read_weights
from ...model.model import Model
from ...runtime.errors import InputError
from ...runtime.files import read_json, write_json, write_text, writing
from ...vgg.generate import ModelPaths
from ..evaluate import evaluate
from ..scoring import Sweep
from ..train import Training, train
from ..transfer import TransferSet, transfer
from .databases import content_of, state_of
from .devices import Setup
from .folder import RunFolder, digest, fingerprint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """Where a model's first weights come from."""

    key: object
    make: Callable[[Path], Path]  # given a free name in the snapshot folder, returns the file


class Stages:
    def __init__(self, run: RunFolder, setup: Setup, name: str) -> None:
        self._run, self._setup, self._name = run, setup, name
        self._paths = ModelPaths.standard(name)
        self._results = run.predictions(name).parent

    def generate(self, files: Mapping[Path, str]) -> None:
        """Files stay as they are, edits included, for as long as the settings do."""
        stage, targets = f"generate {self._name}", [self._run.path / name for name in files]
        if self._run.needs(stage, fingerprint(list(files.values())), targets, keep=targets):
            for target, text in zip(targets, files.values()):
                if not target.exists():
                    write_text(target, text)
            self._run.finish(stage)

    def train(self, start: Start | None) -> bool:
        """Returns whether there was training to do."""
        run, setup, stage = self._run, self._setup, f"train {self._name}"
        solver = read_solver(run.path / self._paths.solver(setup.dialect), run.path)
        final = run.path / snapshot_name(solver.prefix, solver.spec.max_iter, "caffemodel")
        key = fingerprint(
            [str(solver.spec), str(solver.train.written), content_of(run, "train")],
            [setup.training.engine, setup.training.precision, start and start.key],
        )
        folder = run.path / self._paths.snapshots
        if not final.is_relative_to(folder):
            raise InputError(
                f"{solver.path}: in a run, snapshot_prefix must stay in {self._paths.snapshots}"
            )
        if needed := run.needs(stage, key, [final], keep=[folder]):
            run.weights(self._name).unlink(missing_ok=True)
            if snapshot := _last_whole_snapshot(solver):
                log.info(f"Resuming {self._name} from {snapshot}")
            first = [start.make(folder / "start.caffemodel")] if start and not snapshot else []
            log.info(f"Training {self._name}; its log is {solver.log_path}")
            train(Training(solver.path, first, snapshot, run.path), setup.training)
            run.finish(stage)
        else:
            log.info(f"Reusing {final}")
        link = run.weights(self._name)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(final, link.parent))
        return needed

    def measure(self, transfers: Mapping[str, TransferSet]) -> dict[str, Any]:
        """The model's entry in results.json."""
        run, deploy = self._run, self._run.deploy(self._name)
        files = (deploy, deploy.with_suffix(".json"), run.weights(self._name))
        model_key = [*map(digest, files), self._setup.scoring.engine]

        def result(
            stage: str, key: object, job: Callable[[Model], Any], also: Sequence[Path] = ()
        ) -> Any:
            path, stage = self._results / f"{stage.replace(' ', '_')}.json", f"{stage} {self._name}"
            if run.needs(stage, fingerprint(model_key, key), [path, *also]):
                log.info(f"Running: {stage}")
                with Model(deploy, run.weights(self._name), compute=self._setup.scoring) as model:
                    write_json(path, job(model))
                run.finish(stage)
            return read_json(path)

        scores = result(
            "evaluate", content_of(run, "val"), self._evaluate, [run.predictions(self._name)]
        )
        accuracies = {}
        for name, data in transfers.items():
            key = [(state_of(split.train), state_of(split.test)) for split in data.splits]
            job = partial(transfer, data=data, how=Sweep())
            accuracies[name] = result(f"transfer {name}", key, job)["accuracy"]
        return scores | {"transfer": accuracies}

    def _evaluate(self, model: Model) -> dict[str, Any]:
        found = evaluate(model, Records(self._run.database("val")), Sweep())
        with writing(self._run.predictions(self._name)) as file:
            np.savez(
                file, labels=found.labels, predicted=found.predicted, confidence=found.confidence
            )
        return found.summary


def _last_whole_snapshot(solver: SolverFile) -> Path | None:
    """Real Caffe writes snapshots in place, so a kill can leave the newest one cut off."""
    for path in saved_states(solver.base, solver.prefix):
        try:
            read_weights(weights_of(path, read_state(path), solver.base))
        except InputError as error:
            log.warning(f"Warning: {error}")
        else:
            return path
    return None
