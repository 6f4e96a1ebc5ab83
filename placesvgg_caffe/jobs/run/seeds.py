"""Several seeds in one run. They share the databases, and the first one's training net."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ...formats import prototxt
from ...formats.dialects import Dialect
from ...model.preprocessing import sidecar_of
from ...net import messages
from ...runtime import outputs
from ...runtime.errors import InputError
from ...runtime.files import digest, text_as_written
from ...vgg.generate import ModelPaths
from .folder import RunFolder, net_of, seed_name
from .nets import seed_in

log = logging.getLogger(__name__)


def names_of(net: str, seeds: Sequence[int]) -> list[str]:
    return [net, *(seed_name(net, seed) for seed in seeds[1:])]


def settle_packing(run: RunFolder, seeds: Sequence[int]) -> int:
    """The seed that shuffles the run's databases. It is 0, except in a run from before seeds shared
    a packing. That packs by its one seed, and keeps the packing that it has when it gets more."""
    if "packing" not in run.stages:
        earlier = [seed_in(path) for path in sorted(run.path.glob("solvers/*.prototxt"))]
        if (earlier or run.stages) and len(seeds) == 1:
            return seeds[0]
        run.stages["packing"] = {"seed": next(filter(None, earlier), 0)}
    return run.stages["packing"]["seed"]


def require_first_seed(run: RunFolder, net: str, seeds: Sequence[int], dialect: Dialect) -> None:
    """Or the mean might count one seed twice."""
    solver = run.path / ModelPaths.standard(net).solver(dialect)
    if len(seeds) > 1 and seed_in(solver) != seeds[0]:
        raise InputError(
            f"{solver} needs 'random_seed: {seeds[0]}', the first of the seeds that were given"
        )


def further_solver(base: Path, name: str, seed: int, dialect: Dialect) -> str:
    first = ModelPaths.standard(net_of(name)).solver(dialect)
    spec = prototxt.parse(base / first, messages.Solver())
    spec.random_seed = seed
    spec.snapshot_prefix = (ModelPaths.standard(name).snapshots / name).as_posix()
    return prototxt.render(spec, f"This follows {first.as_posix()}, which is the one to edit.")


def follow_first(run: RunFolder, name: str, seed: int, dialect: Dialect) -> None:
    """Give a further seed the first one's solver and deploy files, as they are now."""
    first, deploy = run.deploy(net_of(name)), run.deploy(name)
    solver = run.path / ModelPaths.standard(name).solver(dialect)
    texts = {
        solver: further_solver(run.path, name, seed, dialect),
        deploy: text_as_written(first),
        sidecar_of(deploy): text_as_written(sidecar_of(first)),
    }
    written = run.stages.setdefault(f"follow {name}", {})
    for path, text in texts.items():
        if path.is_file() and text_as_written(path) == text:
            continue
        if path.exists() and digest(path) != written.get(path.name):
            shelf = run.new_shelf(f"generate {name}")
            outputs.move(path, shelf / path.name)
            log.warning(f"{path} follows the first seed's file, so its edits are now in {shelf}")
        outputs.write_text(path, text)
    written.update({path.name: digest(path) for path in texts})
    run.save()
