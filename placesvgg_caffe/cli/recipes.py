"""The flags that choose and change a recipe."""

from argparse import BooleanOptionalAction
from dataclasses import replace
from typing import Any

from ..runtime.errors import InputError
from ..vgg.recipe import BLOCKS, PRESETS, RECIPES, Recipe
from .flags import Args, Parser, count, positive

_SWITCHES = {
    "corners": "crop at the corners and the centre, or anywhere",
    "multi-scale": "crop at several sizes, or at the net's alone",
    "mirror": "mirror training crops at random, or never",
}


def add_recipe(parser: Parser, depths: str) -> None:
    add = parser.add_argument
    add("--depth", type=int, nargs="+", choices=BLOCKS, help=f"default: {depths}")
    add("--preset", choices=PRESETS, help="default: paper; small suits a laptop")
    add("--recipe", choices=RECIPES, help="default: paper; modern trains the same nets better")
    add(
        "--deepen",
        choices=["paper", "identity"],
        help="how deeper nets start from VGG-11; default: the preset's",
    )
    add("--gpus", type=count, metavar="N", help="devices that share each batch")
    add("--stretch", type=positive, metavar="X", help="multiply the schedule's length")
    add("--crop-sides", type=count, nargs="+", metavar="N", help="the paper's are 256 224 198 168")
    for name, what in _SWITCHES.items():
        add(f"--{name}", action=BooleanOptionalAction, help=what)


def usual_recipe(args: Args) -> Recipe:
    return RECIPES[args.recipe or "paper"][args.preset or "paper"]


def recipe(args: Args, **more: Any) -> Recipe:
    if args.recipe == "modern" and args.deepen:
        raise InputError("--deepen does not go with --recipe modern, whose nets start from scratch")
    if args.crop_sides and args.multi_scale is False:
        raise InputError("--crop-sides does not go with --no-multi-scale")
    names = ("deepen", "stretch", "corners", "multi_scale", "mirror")
    given = {name: getattr(args, name) for name in names} | more
    given["crop_sides"] = args.crop_sides and tuple(args.crop_sides)
    stated = {name: value for name, value in given.items() if value is not None}
    return replace(usual_recipe(args), **stated)
