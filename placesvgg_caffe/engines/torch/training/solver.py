"""Caffe's training loop. On a GPU, the host waits only to display, test or snapshot."""

import time
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from itertools import count, product

import torch
from torch import Tensor

from ....data.run_inputs import RunInputs
from ....formats.log import FINISHED, STOPPED, solver_log
from ....model.provenance import Provenance
from ....net.matching import initialise
from ....net.solver import learning_rate
from ....runtime import progress
from ....runtime.errors import InputError, Interrupted
from ....runtime.signals import Effects
from ...tasks import Written
from ..devices import memory_advice
from ..group import RankLost
from ..inputs import feed
from ..module import Blobs
from .agreement import common_seed
from .ledger import Ledger
from .outputs import OutputSums
from .parameters import Parameters
from .requests import Agreed, Requests
from .setting import Setting, compiling
from .snapshots import Snapshots
from .statistics import gather_statistics
from .tester import Tester
from .turns import Turns


def solve(
    run: RunInputs, setting: Setting, effects: Effects, record: Provenance, written: Written
) -> None:
    solver_log.info(f"Training on {setting.description}")
    with memory_advice(_smaller_batch(run)), compiling(setting):
        _Solver(run, setting, record, written).solve(effects)


def _smaller_batch(run: RunInputs) -> str:
    batch, rounds = run.train.graph.sources[0].outputs[0][0], run.solver.spec.iter_size
    factor = next((n for n in range(2, batch + 1) if batch % n == 0), None)
    if factor is None:
        return "The net does not fit even with batch_size 1"
    return (
        f"To keep the same batch in less memory, set batch_size: {batch // factor} in "
        f"{run.train.graph.origin} and iter_size: {rounds * factor} in {run.solver.path}"
    )


class _Solver:
    def __init__(
        self, run: RunInputs, setting: Setting, record: Provenance, written: Written
    ) -> None:
        self._run, self._spec, self._graph = run, run.solver.spec, run.train.graph
        self._setting, self._group, self._device = setting, setting.group, setting.device
        group = self._group
        replicas = run.solver.replicas(group.size)
        self._turns = Turns(replicas, range(group.rank, replicas, group.size))
        self._seed = common_seed(run, group)
        self._iteration = run.first_iteration
        self._rate_step = run.state.current_step if run.state else 0

        weights = initialise(self._graph, run.start.copied, self._seed)
        self._params = Parameters(self._graph, weights, run.solver, setting)
        if run.state:
            self._params.restore(run.state.history)
            run.state.history.clear()  # as large as the model, and no longer needed
        take_factors = self._params.gradients.take_factors
        self._net = setting.net(self._graph, self._params.working, take_factors)

        self._requests = Requests(group)
        self._ledger = Ledger(run, group)
        self._tester = Tester(run, setting, self._turns, self._seed, self._params)
        self._snapshots = Snapshots(
            run,
            record,
            self._seed,
            self._params,
            self._ledger,
            written if group.rank == 0 else None,
        )
        self._shown_at = (time.perf_counter(), self._iteration)

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self._iteration % interval == 0

    def solve(self, effects: Effects) -> None:
        spec, requests = self._spec, self._requests
        numbers = self._turns.batches(count(self._iteration * spec.iter_size))
        batches = feed(self._run.train, numbers, self._seed, self._device)
        readable = requests.until_failure(batches)
        with effects.caught(requests.ask_to_stop, requests.ask_for_snapshot), closing(batches):
            solver_log.info(f"Solving {self._graph.name}")
            solver_log.info(f"Learning Rate Policy: {spec.lr_policy}")
            try:
                stopped_by = self._iterate(readable)
            except RankLost:
                self._keep_work(alone=True)
                raise
            self._ledger.settle()
            if stopped_by or spec.snapshot_after_train:
                self._snapshot()
            if stopped_by:
                solver_log.info(STOPPED)
                message = f"Stopped. Resume with --snapshot {self._snapshots.latest}"
                raise Interrupted(message, stopped_by)
            if self._is_due(spec.display):
                self._show_closing_loss(next(batches))
            if self._is_due(spec.test_interval):
                self._tester.test_all(self._iteration, requests)
            if failure := requests.agree().failure:
                raise failure
        solver_log.info(FINISHED)

    def _iterate(self, batches: Iterator[Blobs]) -> int:
        """Train up to max_iter. Returns the signal that cut that short, or 0."""
        spec = self._spec
        left = max(0, spec.max_iter - self._iteration)
        with progress.track(f"Training {self._graph.name}".strip(), left, "iterations") as advance:
            while self._iteration < spec.max_iter:
                asked = self._step(batches)
                advance(1)
                if self._iteration == spec.max_iter:
                    gather_statistics(self._run, self._setting, self._params.working, self._seed)
                if asked.snapshot or self._is_due(spec.snapshot):
                    self._snapshot()
                if asked.stop and self._iteration < spec.max_iter:
                    return asked.stop
        return 0

    def _step(self, batches: Iterator[Blobs]) -> Agreed:
        displays = self._is_due(self._spec.display)
        self._test_if_due()
        loss, outputs = self._forward_and_backward(batches, displays)
        asked = self._requests.agree()
        self._params.gradients.finish()
        if asked.failure:
            self._keep_work(alone=False)
            raise asked.failure
        self._ledger.note(loss)
        if displays or not self._device.is_gpu:  # the CPU has nothing to wait for
            self._ledger.settle()
        rate, rate_step = learning_rate(self._spec, self._iteration, self._rate_step)
        if outputs:
            self._display(outputs, rate)
        self._params.update(self._iteration, rate, self._turns.replicas)
        self._iteration, self._rate_step = self._iteration + 1, rate_step
        return asked

    def _test_if_due(self) -> None:
        is_wanted = self._iteration > 0 or self._spec.test_initialization
        if is_wanted and self._is_due(self._spec.test_interval):
            self._ledger.settle()
            self._tester.test_all(self._iteration, self._requests)

    def _forward_and_backward(
        self, batches: Iterator[Blobs], displays: bool
    ) -> tuple[Tensor, OutputSums | None]:
        """One update's passes. Returns this rank's share of the loss and, to display, the outputs
        of each device's last pass."""
        rounds, gradients = self._spec.iter_size, self._params.gradients
        passes = list(product(range(rounds), self._turns.mine))
        outputs = OutputSums(self._graph) if displays else None
        losses = []
        for index, (turn, replica) in enumerate(passes):
            batch = next(batches, None)
            if batch is None:  # the run is ending, but the other ranks still expect gradients
                nothing = torch.zeros(())
                gradients.accumulate(nothing, first=True, last=True)
                return nothing, None
            # Caffe keeps the first device's BatchNorm statistics.
            with self._params.statistics_kept() if replica else nullcontext():
                blobs, loss = self._net(batch)
                gradients.accumulate(loss, first=index == 0, last=index == len(passes) - 1)
            losses.append(loss.detach())
            if outputs and turn == rounds - 1:
                outputs.add(blobs)
        return torch.stack(losses).sum() / (rounds * self._turns.replicas), outputs

    def _display(self, outputs: OutputSums, rate: float) -> None:
        iteration, now = self._iteration, time.perf_counter()
        then, earlier = self._shown_at
        self._shown_at = (now, iteration)
        lapse = now - then
        speed = f"{(iteration - earlier) / lapse:g} iter/s, {lapse:g}s/{self._spec.display} iters"
        solver_log.info(f"Iteration {iteration} ({speed}), loss = {self._ledger.smoothed():g}")
        outputs.log("Train", self._group, self._turns.replicas)
        solver_log.info(f"Iteration {iteration}, lr = {rate:g}")

    @torch.no_grad()
    def _show_closing_loss(self, batch: Blobs) -> None:
        """Caffe closes with the first device's loss alone."""
        _, loss = self._net(batch)
        self._ledger.note_closing(loss.item() if self._group.rank == 0 else 0.0)
        solver_log.info(f"Iteration {self._iteration}, loss = {self._ledger.smoothed():g}")

    def _snapshot(self) -> None:
        self._ledger.settle()
        self._snapshots.take(self._iteration, self._rate_step)
        self._group.wait_for_all()  # a rank that left now would have rank 0 killed in mid-write

    def _keep_work(self, alone: bool) -> None:
        """A bad record, a lost disk or a dead rank ends the run, but its work so far is kept."""
        if self._iteration == self._run.first_iteration:
            return
        with suppress(InputError, OSError):  # the first failure is the one to report
            if alone:
                self._ledger.settle(alone=True)
                self._snapshots.take(self._iteration, self._rate_step)
            else:
                self._snapshot()
