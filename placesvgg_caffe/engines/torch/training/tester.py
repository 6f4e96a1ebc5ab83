"""Running a solver's test nets."""

from contextlib import closing
from dataclasses import replace

import torch

from ....data.run_inputs import RunInputs
from ....formats.log import solver_log
from ....net.graph import Graph
from ....net.matching import initialise
from ..inputs import feed
from ..module import Tensors, tensors_of
from .outputs import OutputSums
from .parameters import Parameters
from .requests import Requests
from .setting import Setting
from .turns import Turns


class Tester:
    def __init__(
        self, run: RunInputs, setting: Setting, turns: Turns, seed: int, params: Parameters
    ) -> None:
        self._tests, self._spec = run.tests, run.solver.spec
        self._group, self._device = setting.group, setting.device
        self._turns, self._seed, self._params = turns, seed, params
        self._nets = [
            setting.net(test.graph, params.working | self._untrained(test.graph))
            for test in run.tests
        ]

    def _untrained(self, graph: Graph) -> Tensors:
        """Of the layers that only the test net has."""
        own = [layer for layer in graph.learned if layer.name not in self._params.working]
        graph = replace(graph, layers=own)
        return tensors_of(graph, initialise(graph, {}, self._seed), self._device.where)

    @torch.no_grad()
    def test_all(self, iteration: int, requests: Requests) -> None:
        for tensor in self._params.statistics:
            self._group.from_first(tensor)
        # Caffe never rewinds a test net's data.
        earlier = iteration // self._spec.test_interval
        if earlier and not self._spec.test_initialization:
            earlier -= 1
        for index in range(len(self._tests)):
            solver_log.info(f"Iteration {iteration}, Testing net (#{index})")
            if not self._test(index, earlier, requests):
                solver_log.info("Test interrupted.")
                return

    def _test(self, index: int, earlier: int, requests: Requests) -> bool:
        """Returns whether it got to the end."""
        test, rounds = self._tests[index], self._spec.test_iter[index]
        numbers = self._turns.batches(range(earlier * rounds, (earlier + 1) * rounds))
        sums = OutputSums(test.graph)
        loss = torch.zeros((), dtype=torch.float64, device=self._device.where)
        with closing(feed(test, numbers, self._seed, self._device)) as batches:
            for batch in requests.until_failure(batches):
                if requests.ends_run:
                    break
                blobs, batch_loss = self._nets[index](batch)
                sums.add(blobs)
                loss += batch_loss
        stops, total = self._group.totals([requests.ends_run, loss.item()])
        if stops:
            return False
        count = rounds * self._turns.replicas
        if self._spec.test_compute_loss:
            solver_log.info(f"Test loss: {total / count:g}")
        sums.log("Test", self._group, count)
        return True
