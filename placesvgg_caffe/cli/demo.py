import logging
from dataclasses import replace
from pathlib import Path

from ..runtime.runs import DRAWN_SCENES, DRAWN_TRANSFER
from ..vgg.recipe import PRESETS
from . import flags
from .reproduce import run_and_show

_STRETCH = 0.2  # drawings take far less learning than photographs


def add_arguments(parser: flags.Parser) -> None:
    add = parser.add_argument
    flags.add_output(
        parser, "--out", default=Path("runs/demo"), metavar="DIR", help="default: runs/demo"
    )
    add(
        "--data",
        type=Path,
        metavar="DIR",
        help="use these photographs, with the whole small schedule",
    )
    add("--skip-bad", action="store_true", help="leave out missing and unreadable images")
    flags.add_engine(parser, training=True)


def run(args: flags.Args) -> None:
    from ..data.synthetic import draw_scenes
    from ..jobs.run.request import Request

    request = Request(
        args.data,
        args.out,
        PRESETS["small"],
        PRESETS["small"],
        flags.engine(args),
        flags.command(args),
        skip_bad=args.skip_bad,
    )
    if not args.data:
        logging.getLogger(__name__).info(
            "Drawing synthetic scenes. The figures will show that the pipeline works, and say "
            "nothing about photographs."
        )
        scenes, others = args.out / DRAWN_SCENES, args.out / DRAWN_TRANSFER
        draw_scenes(scenes, {"train": 150, "val": 40}, seed=0)
        draw_scenes(others, {"train": 10, "test": 20}, seed=1)
        recipe = replace(request.recipe, stretch=_STRETCH)
        request = replace(
            request, data=scenes, recipe=recipe, usual=recipe, transfer=[others], synthetic=True
        )
    run_and_show(request)
