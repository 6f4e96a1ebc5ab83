"""A net's outputs, summed on the device and read only to be logged."""

from torch import Tensor

from ....formats.log import output_lines, solver_log
from ....net.graph import Graph
from ..group import Group
from ..module import Blobs


class OutputSums:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._names = graph, graph.outputs
        self._sums: dict[str, Tensor] = {}

    def add(self, blobs: Blobs) -> None:
        for name in self._names:
            self._sums[name] = blobs[name].detach().double().ravel() + self._sums.get(name, 0)

    def log(self, phase: str, group: Group, batches: int) -> None:
        """`batches` is their number over all ranks."""
        means = {}
        for name, own in self._sums.items():
            means[name] = [total / batches for total in group.totals(own.tolist())]
        for index, line in enumerate(output_lines(means, self._graph.loss_weights)):
            solver_log.info(f"    {phase} net output #{index}: {line}")
