"""Where and how a training computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import nn

from ....net.graph import Graph
from ....runtime.errors import InputError, first_line
from ..devices import DTYPES, Device
from ..fast import rewrites
from ..fast.factors import TakeFactors, factored
from ..fast.pieces import in_pieces
from ..group import Group
from ..module import Net, Tensors, lower

_COMPILER = ("torch._dynamo", "torch._inductor")  # the homes of its exceptions


@dataclass(frozen=True)
class Setting:
    group: Group
    device: Device
    precision: str
    compiles: bool

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def description(self) -> str:
        return f"{self.device.describe(self.dtype)}; processes: {self.group.size}"

    def net(self, graph: Graph, tensors: Tensors, take: TakeFactors | None = None) -> nn.Module:
        """Nets that are given the same tensors share them, by the names of their layers."""
        steps = lower(graph, tensors)
        if self.compiles:
            net = Net(steps, keep=graph.outputs)
            net.compile(fullgraph=True, dynamic=False)
            return net
        steps = rewrites.for_training(list(factored(steps, take)) if take else steps)
        return Net(steps if self.device.is_gpu else list(in_pieces(steps)), keep=graph.outputs)


@contextmanager
def compiling(setting: Setting) -> Iterator[None]:
    """Around a training."""
    if setting.compiles:
        torch.compiler.reset()  # or the nets of earlier ones would count towards its limit
    try:
        yield
    except RuntimeError as error:
        if not (setting.compiles and type(error).__module__.startswith(_COMPILER)):
            raise
        cause = first_line(error)
        raise InputError(f"torch.compile failed: {cause}. Leave out --compile") from None
