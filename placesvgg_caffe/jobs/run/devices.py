"""Fitting a recipe to the engine and the devices that are there."""

from dataclasses import dataclass, replace

from ...engines.protocol import Engine, Sharing
from ...vgg.recipe import Recipe


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    sharing: Sharing


def set_up(recipe: Recipe, engine: Engine, gpus: int | None) -> Setup:
    """`gpus` is the number of devices that share a batch, if the user chose one."""
    sharing = engine.share(recipe.gpus, gpus)
    return Setup(replace(recipe, gpus=sharing.devices, on_cpu=sharing.on_cpu), sharing)
