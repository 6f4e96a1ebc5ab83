"""Caffe's training loop.

An update averages `iter_size` batches from each of `replicas` devices. Batches are numbered in
the order that the fork's ranks read them, and the processes share the devices out, so the number
of processes does not change the result.
"""

import math
import secrets
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count

import torch
from torch import Tensor

from ..data.run_inputs import RunInputs
from ..formats import wire
from ..formats.graph import Graph
from ..formats.log import FINISHED, STOPPED, output_lines, snapshot_line, solver_log
from ..formats.provenance import Provenance
from ..formats.solver import learning_rate
from ..formats.solverstate import SolverState, snapshot_name, write_state
from ..formats.weights import encode, initialise, is_finite
from ..runtime import progress
from ..runtime.errors import InputError, Interrupted
from ..runtime.signals import SIGNALS, Effects
from .device import describe, memory_advice
from .distributed import Group
from .divergence import Lookout
from .inputs import feed
from .layers import Pass
from .net import Blobs, Net, training_steps
from .parameters import Parameters

Batches = Iterator[tuple[Blobs, Pass]]


class Solver:
    def __init__(
        self,
        run: RunInputs,
        record: Provenance,
        group: Group,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self._run, self._group, self._device = run, group, device
        self._record = record
        self._spec, state, graph = run.solver.spec, run.state, run.train.graph
        self._replicas = run.solver.replicas(group.size)
        self._mine = range(group.rank, self._replicas, group.size)
        seeds = (state.seed if state else None, self._spec.random_seed, secrets.randbits(62))
        self._seed = group.gather(next(s for s in seeds if s is not None and s >= 0))[0]
        self._iteration, self._step = (state.iteration, state.current_step) if state else (0, 0)
        self._first_iteration = self._iteration
        self._saved = run.snapshot
        self._saved_at = self._iteration if self._is_resumed_in_place() else None
        self._lookout = Lookout(graph, run.snapshot)
        self._stop, self._wants_snapshot = 0, False
        self._losses: deque[float] = deque(maxlen=self._spec.average_loss)
        solver_log.info(f"Training on {describe(device, dtype)}; processes: {group.size}")
        weights = initialise(graph, run.start.copied, self._seed)
        self._params = Parameters(graph, weights, device, dtype)
        if state:
            self._params.restore(state.history)
            state.history.clear()  # as large as the model, and no longer needed
        self._net = self._build(graph)
        self._test_nets = [self._build(test.graph) for test in run.tests]

    def _is_resumed_in_place(self) -> bool:
        """Whether a snapshot of this iteration would replace the one that the run resumes."""
        solver = self._run.solver
        path = solver.base / snapshot_name(solver.prefix, self._iteration, "caffemodel")
        return bool(self._run.state) and path.exists() and path.samefile(self._run.weight_files[0])

    def _build(self, graph: Graph) -> Net:
        """A net on the training net's parameters. Layers are matched by name."""
        trained = {layer.name: layer.params for layer in self._run.train.graph.learned}
        params = {
            mine.key: self._params.working[theirs.key]
            for layer in graph.learned
            for mine, theirs in zip(layer.params, trained[layer.name])
        }
        return Net(training_steps(graph, params), keep=graph.outputs)

    def _log(self, message: str) -> None:
        solver_log.info(message, stacklevel=2)

    def _ask_to_stop(self, signal: int) -> None:
        self._stop = signal

    def _ask_for_snapshot(self) -> None:
        self._wants_snapshot = True

    def _due(self, interval: int) -> bool:
        return interval > 0 and self._iteration % interval == 0

    def _numbers(self, rounds: Iterator[int] | range) -> Iterator[int]:
        return (turn * self._replicas + replica for turn in rounds for replica in self._mine)

    def solve(self, effects: Effects) -> None:
        spec = self._spec
        numbers = self._numbers(count(self._iteration * spec.iter_size))
        batches = feed(self._run.train, numbers, self._seed, self._device, self._replicas)
        with effects.caught(self._ask_to_stop, self._ask_for_snapshot), closing(batches):
            self._log(f"Solving {self._run.train.graph.name}")
            self._log(f"Learning Rate Policy: {spec.lr_policy}")
            stopped_by = self._iterate(batches)
            if stopped_by or spec.snapshot_after_train:
                self._snapshot()
            if stopped_by:
                self._log(STOPPED)
                raise Interrupted(f"Stopped. Resume with --snapshot {self._saved}", stopped_by)
            if self._due(spec.display):
                with torch.no_grad():  # Caffe closes with the first device's loss alone
                    self._agree(self._net(*next(batches))[1] * (self._group.rank == 0))
                self._log(f"Iteration {self._iteration}, loss = {self._smoothed():g}")
            if self._due(spec.test_interval):
                self._test_all()
        self._log(FINISHED)

    def _iterate(self, batches: Batches) -> int:
        """Train up to max_iter. Returns the signal that cut that short, or 0."""
        spec, graph = self._spec, self._run.train.graph
        clock, counted = time.perf_counter(), self._iteration
        left = max(0, spec.max_iter - self._iteration)
        with progress.track(f"Training {graph.name}".strip(), left, "iterations") as advance:
            while self._iteration < spec.max_iter:
                with self._saving_on_failure():
                    if self._due(spec.test_interval) and (
                        self._iteration or spec.test_initialization
                    ):
                        self._test_all()
                    loss, outputs = self._gradients(batches)
                    stop, snapshot = self._agree(loss)
                self._lookout.saw(self._losses[-1])
                if not math.isfinite(self._losses[-1]):
                    self._log(f"Iteration {self._iteration}, loss = {self._losses[-1]:g}")
                    raise self._diverged("the loss is not finite")
                rate, self._step = learning_rate(spec, self._iteration, self._step)
                if self._due(spec.display):
                    lapse, done = time.perf_counter() - clock, self._iteration - counted
                    clock, counted = clock + lapse, self._iteration
                    speed = f"{done / lapse:g} iter/s, {lapse:g}s/{spec.display} iters"
                    self._log(f"Iteration {self._iteration} ({speed}), loss = {self._smoothed():g}")
                    self._log_outputs("Train", graph, outputs, self._replicas)
                    self._log(f"Iteration {self._iteration}, lr = {rate:g}")
                self._params.update(spec, rate, self._replicas, self._run.solver.is_nesterov)
                self._iteration += 1
                advance(1)
                if snapshot or self._due(spec.snapshot):
                    self._snapshot()
                if stop and self._iteration < spec.max_iter:
                    return stop
        return 0

    @contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        """A bad record, a lost disk or a dead rank ends the run, but its work so far is kept."""
        try:
            yield
        except (InputError, OSError):
            if self._iteration > self._first_iteration:
                with suppress(InputError, OSError):
                    self._snapshot()
            raise

    def _gradients(self, batches: Batches) -> tuple[Tensor, Blobs]:
        """Sum one update's gradients over all ranks. Returns this rank's share of the mean loss,
        and the sum of its devices' last outputs."""
        passes, names = self._spec.iter_size * len(self._mine), self._run.train.graph.outputs
        losses = []
        outputs: Blobs = {}
        for index in range(passes):
            blobs, loss = self._net(*next(batches))
            self._params.accumulate(loss, first=index == 0)
            losses.append(loss.detach())
            if index >= passes - len(self._mine) and self._due(self._spec.display):
                _add_outputs(outputs, blobs, names)
        self._group.add_up(self._params.gradient)
        return torch.stack(losses).sum() / (self._spec.iter_size * self._replicas), outputs

    def _agree(self, loss: Tensor) -> tuple[int, bool]:
        """Record the loss over all ranks, and act on a signal that any of them received."""
        snapshot = self._wants_snapshot
        self._wants_snapshot &= not snapshot
        stops = [self._stop == number for number in SIGNALS]
        shared = torch.tensor([loss.item(), snapshot, *stops], dtype=torch.float64)
        self._group.add_up(shared)
        total, snapshots, *counts = shared.tolist()
        self._losses.append(total)
        return next((n for n, asked in zip(SIGNALS, counts) if asked), 0), snapshots > 0

    def _smoothed(self) -> float:
        return sum(self._losses) / len(self._losses)

    def _log_outputs(self, phase: str, graph: Graph, sums: Blobs, batches: int) -> None:
        for total in sums.values():
            self._group.add_up(total)
        means = {name: (total / batches).tolist() for name, total in sums.items()}
        for index, line in enumerate(output_lines(means, graph.loss_weights)):
            self._log(f"    {phase} net output #{index}: {line}")

    @torch.no_grad()
    def _test_all(self) -> None:
        spec = self._spec
        for tensor in self._params.statistics():
            self._group.from_first(tensor)
        # Caffe never rewinds a test net's data.
        earlier = max(0, self._iteration // spec.test_interval - (not spec.test_initialization))
        for index, (test, net) in enumerate(zip(self._run.tests, self._test_nets)):
            self._log(f"Iteration {self._iteration}, Testing net (#{index})")
            rounds = spec.test_iter[index]
            numbers = self._numbers(range(earlier * rounds, (earlier + 1) * rounds))
            sums: Blobs = {}
            loss = 0.0
            for batch in feed(test, numbers, self._seed, self._device):
                if self._stop:
                    break
                blobs, batch_loss = net(*batch)
                _add_outputs(sums, blobs, test.graph.outputs)
                loss += batch_loss.item() if spec.test_compute_loss else 0
            stops, losses = zip(*self._group.gather((self._stop, loss)))
            if any(stops):
                self._log("Test interrupted.")
                return
            if spec.test_compute_loss:
                self._log(f"Test loss: {sum(losses) / (rounds * self._replicas):g}")
            self._log_outputs("Test", test.graph, sums, rounds * self._replicas)

    def _diverged(self, sign: str) -> InputError:
        good = self._lookout.last_good
        kept = f"The last good snapshot is {good}" if good else "There is no good snapshot"
        return InputError(
            f"training diverged at iteration {self._iteration}: {sign}. {kept}. "
            "Lower base_lr or set clip_gradients"
        )

    def _snapshot(self) -> None:
        if self._saved_at == self._iteration:
            return
        solver, weights = self._run.solver, self._params.weights()
        if not all(is_finite(blob) for blobs in weights.values() for blob in blobs):
            raise self._diverged("the weights are not finite")
        model, state = (
            snapshot_name(solver.prefix, self._iteration, suffix)
            for suffix in ("caffemodel", "solverstate")
        )
        if self._group.rank == 0:
            # The state comes second, so that one never exists without its weights.
            self._log(f"Snapshotting to binary proto file {model}")
            record = self._record.of_snapshot(weights, self._iteration)
            pieces = encode(weights, self._run.train.graph) + record.pieces()
            wire.write(solver.base / model, pieces, durable=True)
            self._log(f"Snapshotting solver state to binary proto file {state}")
            history = self._params.history()
            write_state(
                solver.base / state,
                SolverState(self._iteration, model, history, self._step, self._seed),
            )
            self._log(snapshot_line(record.identity or ""))
        self._saved, self._saved_at = solver.base / state, self._iteration
        self._lookout.saved(self._saved)


def _add_outputs(sums: Blobs, blobs: Blobs, names: list[str]) -> None:
    for name in names:
        sums[name] = blobs[name].detach().double().ravel() + sums.get(name, 0)


def solve(
    run: RunInputs,
    record: Provenance,
    group: Group,
    device: torch.device,
    dtype: torch.dtype,
    effects: Effects,
) -> None:
    with memory_advice(_smaller_batch(run)):
        Solver(run, record, group, device, dtype).solve(effects)


def _smaller_batch(run: RunInputs) -> str:
    batch, rounds = run.train.feeds[0][1].batch_size, run.solver.spec.iter_size
    factor = next((n for n in range(2, batch + 1) if batch % n == 0), None)
    if factor is None:
        return "The net does not fit even with batch_size 1"
    return (
        f"To keep the same batch in less memory, set batch_size: {batch // factor} in "
        f"{run.train.graph.origin} and iter_size: {rounds * factor} in {run.solver.path}"
    )
