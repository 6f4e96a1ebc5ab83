"""What the ranks settle before a training starts."""

import secrets

import numpy as np

from ....data.run_inputs import RunInputs
from ....model.lineage import SCHEDULE
from ....net.text import render_layers
from ....runtime.errors import InputError
from ....runtime.files import fingerprint
from ..group import Group


def require_one_training(run: RunInputs, group: Group) -> None:
    """Ranks of two jobs can meet by mistake, and machines can see different files."""
    if group.size == 1:
        return
    spec, graph = run.solver.spec, run.train.graph
    settings = [getattr(spec, name) for name in (*SCHEDULE, "iter_size", "momentum")]
    layers = render_layers(graph.name, (layer.spec for layer in graph.layers))
    if len(set(group.gather_text(fingerprint(settings, layers)))) > 1:
        raise InputError(
            "the ranks were given different nets or solvers. If they belong to two jobs, give "
            "each its own MASTER_PORT"
        )
    iterations = np.concatenate(group.gather(np.array([run.first_iteration])))
    if len(set(iterations)) > 1:
        raise InputError(
            f"the ranks would resume at iterations {min(iterations)} and {max(iterations)}. "
            "All machines must see the same snapshot folder"
        )


def common_seed(run: RunInputs, group: Group) -> int:
    """Rank 0's: the snapshot's, else the solver's, else a new one."""
    stated = (run.state.seed if run.state else None, run.solver.spec.random_seed)
    own = next((seed for seed in stated if seed is not None and seed >= 0), secrets.randbits(62))
    return group.gather(np.array([own]))[0].item()
