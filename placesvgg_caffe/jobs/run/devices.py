"""Fitting a recipe to the engine and the devices that are there."""

from dataclasses import dataclass, replace

from ...formats.dialects import FORK, Dialect
from ...options import Compute
from ...pycaffe.install import find_caffe
from ...runtime.errors import InputError
from ...vgg.recipe import Recipe


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    dialect: Dialect
    training: Compute
    scoring: Compute


def set_up(recipe: Recipe, compute: Compute, gpus: int | None, dry_run: bool) -> Setup:
    """`gpus` is the number of devices that share a batch, if the user chose one."""
    present = compute.gpus_present()
    scoring = Compute(compute.engine, gpus=[0] if present else None)
    if compute.engine == "torch":
        # The solver keeps its devices; the processes that exist stand in for the others.
        recipe = replace(recipe, gpus=gpus or recipe.gpus)
        used = list(range(min(present, recipe.gpus)))
        return Setup(recipe, FORK, replace(compute, gpus=used or None), scoring)
    caffe = find_caffe()
    is_fork = caffe.dialect.lists_devices
    most = min(present, recipe.gpus) if caffe.has_mpi or not is_fork else 1
    count = gpus or max(n for n in (1, 2, 4) if n <= max(1, most))
    # Only the fork can spread a batch over CPU processes.
    if count > max(1, present) and (present or not is_fork) and not dry_run:
        raise InputError(f"--gpus is {count}, but {caffe} finds {present or 'none'}")
    recipe = replace(recipe, gpus=count, on_cpu=not present)
    if is_fork:
        return Setup(recipe, caffe.dialect, compute, scoring)
    used = list(range(count)) if present or count > 1 else []
    return Setup(recipe, caffe.dialect, replace(compute, gpus=used or None), scoring)
