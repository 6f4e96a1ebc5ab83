"""The torch dialect's last step, which shows BatchNorm the images as testing will."""

from contextlib import closing
from dataclasses import replace

import torch

from ....data.fed_net import open_net
from ....data.run_inputs import RunInputs
from ....formats.log import solver_log
from ....formats.schema import clone
from ..inputs import feed
from ..module import Tensors
from .setting import Setting


@torch.no_grad()
def gather_statistics(run: RunInputs, setting: Setting, tensors: Tensors, seed: int) -> None:
    """Mixing, scaling and dropout all change the variances that training has gathered."""
    source, count = run.solver.train, run.solver.spec.statistics_iter
    layers = run.train.graph.learned
    gathering = {x.name for x in layers if any(param.is_statistic for param in x.params)}
    if not (count and gathering):
        return
    solver_log.info(f"Gathering BatchNorm's statistics on {count} batches of centre crops")
    written = clone(source.net)
    for spec in written.layer:
        if spec.name not in gathering:
            spec.phase = "TEST"
    plain = open_net(replace(source, written=written), run.solver.base)
    net = replace(setting, compiles=False).net(plain.graph, tensors)
    with closing(feed(plain, range(count), seed, setting.device)) as batches:
        for batch in batches:
            net(batch)
