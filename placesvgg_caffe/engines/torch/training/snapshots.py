"""Writing a training's snapshots."""

from ....data.run_inputs import RunInputs
from ....formats.log import snapshot_line, solver_log
from ....formats.solverstate import SolverState, write_state
from ....formats.weights import Weights, is_finite, write_model
from ....model.provenance import Provenance
from ...tasks import Written
from .ledger import Ledger
from .parameters import Parameters


class Snapshots:
    def __init__(
        self,
        run: RunInputs,
        record: Provenance,
        seed: int,
        params: Parameters,
        ledger: Ledger,
        written: Written | None,
    ) -> None:
        """`written` is None on a rank that does not write."""
        self._solver, self._graph = run.solver, run.train.graph
        self._record, self._seed, self._written = record, seed, written
        self._params, self._ledger = params, ledger
        self.latest = run.snapshot
        self._latest_iteration = run.first_iteration if run.resumes_in_place else None

    def take(self, iteration: int, rate_step: int) -> None:
        """The ledger must be settled, so that nothing is written of a run that has diverged."""
        if iteration == self._latest_iteration:
            return
        weights = self._params.weights()
        if not all(is_finite(blob) for blobs in weights.values() for blob in blobs):
            raise self._ledger.diverged(iteration, "the weights are not finite")
        if self._written:
            self._write(weights, iteration, rate_step)
            self._written(iteration, self._ledger.lookout.last_good)
        self.latest = self._solver.snapshot_path(iteration, "solverstate")
        self._latest_iteration = iteration
        self._ledger.lookout.saved(self.latest)

    def _write(self, weights: Weights, iteration: int, rate_step: int) -> None:
        """The state comes second, so that one never exists without its weights."""
        solver, graph = self._solver, self._graph
        model, state = (solver.snapshot_name(iteration, k) for k in ("caffemodel", "solverstate"))
        form = "HDF5" if solver.writes_hdf5 else "binary proto"
        solver_log.info(f"Snapshotting to {form} file {model}")
        record = self._record.of_snapshot(weights, iteration)
        path = solver.base / model
        write_model(path, weights, graph.name, graph.types, record.as_record(), durable=True)
        solver_log.info(f"Snapshotting solver state to {form} file {state}")
        contents = SolverState(iteration, model, self._params.history(), rate_step, self._seed)
        write_state(solver.base / state, contents)
        solver_log.info(snapshot_line(record.identity or ""))
