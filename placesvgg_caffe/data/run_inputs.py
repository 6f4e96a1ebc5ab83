"""Everything that a training run reads, opened together."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..formats.solverstate import SolverState, read_state, weights_of
from ..formats.weights import Weights, read_weights
from ..net.matching import Match, fits, load_complete, match
from ..net.solver import SolverFile
from ..runtime.errors import InputError
from .fed_net import FedNet, open_net


@dataclass(frozen=True)
class RunInputs:
    solver: SolverFile
    train: FedNet
    tests: list[FedNet]
    weight_files: list[Path]
    start: Match  # the layers that begin from those files
    snapshot: Path | None
    state: SolverState | None

    @property
    def first_iteration(self) -> int:
        return self.state.iteration if self.state else 0

    @property
    def resumes_in_place(self) -> bool:
        """Whether a snapshot of the first iteration would replace the one that is resumed."""
        own = self.solver.snapshot_path(self.first_iteration, "caffemodel")
        return self.state is not None and own.exists() and own.samefile(self.weight_files[0])


def open_run(solver: SolverFile, weights: Sequence[Path], snapshot: Path | None) -> RunInputs:
    if weights and snapshot:
        raise InputError("give --weights to start a run or --snapshot to resume one, not both")
    state = read_state(snapshot) if snapshot else None
    train = open_net(solver.train, solver.base)
    tests = [open_net(source, solver.base) for source in solver.tests]
    if not (any(train.graph.loss_weights) or train.graph.unchecked):
        raise InputError(f"{train.graph.origin} has no loss layer. Is it a deploy net?")
    if snapshot and state:
        files = [weights_of(snapshot, state, solver.base)]
        start = load_complete(train.graph, files[0])
        shapes = [param.shape for param in train.graph.params]
        # Solvers with two moments store two blobs per parameter.
        is_as_long = len(state.history) in (len(shapes), 2 * len(shapes))
        has_shapes = all(map(fits, state.history, 2 * shapes))
        if not (train.graph.unchecked or (is_as_long and has_shapes)):
            raise InputError(f"the history in {snapshot} does not fit {train.graph.origin}")
    else:
        named = [solver.base / part for entry in solver.spec.weights for part in entry.split(",")]
        files = list(weights) or named
        given: Weights = {}
        for path in files:
            given |= read_weights(path)
        start = match(train.graph, given, ", ".join(map(str, files)))
    return RunInputs(solver, train, tests, files, start, snapshot, state)
