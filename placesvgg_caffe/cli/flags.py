"""Flags that several commands share."""

import argparse
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..options import Compute
from ..runtime.outputs import Kind
from ..vgg.recipe import BLOCKS, PRESETS, Recipe

if TYPE_CHECKING:
    from ..data.sources import Source
    from ..jobs.scoring import Sweep
    from ..model.model import Model

Parser = argparse.ArgumentParser
Args = argparse.Namespace
STDOUT = Path("-")


def natural(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0 to {2**31 - 1}")
    return int(text)


def count(text: str) -> int:
    if text.startswith("-") or not natural(text):
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def positive(text: str) -> float:
    """A number, or a fraction such as 1/255."""
    try:
        top, _, bottom = text.partition("/")
        value = float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0")
    return value


def names(text: str) -> list[str]:
    parts = [part.strip() for part in text.split(",") if part.strip()]
    if not parts:
        raise argparse.ArgumentTypeError("it is empty")
    return parts


def _gpus(text: str) -> list[int] | str:
    if text == "all":
        return text
    numbers = [natural(part) for part in names(text)]
    if len(set(numbers)) < len(numbers):
        raise argparse.ArgumentTypeError("a GPU is named twice")
    return numbers


def caffe_style(name: str) -> tuple[str, str]:
    return f"--{name}", f"-{name}"


def add_engine(parser: Parser, training: bool = False) -> None:
    parser.add_argument(
        "--engine", choices=["torch", "caffe"], default="torch", help="default: torch"
    )
    default = "bf16 where the hardware has it" if training else "fp32"
    parser.add_argument("--precision", choices=["fp32", "bf16"], help=f"default: {default}")


def add_devices(parser: Parser, several: bool = True) -> None:
    what = "0,1|all" if several else "N"
    parser.add_argument(
        *caffe_style("gpu"), type=_gpus, metavar=what, help="default: one GPU if any"
    )
    if several:
        parser.add_argument(
            "--ranks", type=count, metavar="N", help="processes; default: one per GPU"
        )
    else:
        parser.set_defaults(ranks=None)


def compute(args: Args) -> Compute:
    return Compute(args.engine, args.precision, args.gpu, args.ranks)


def add_preprocessing(parser: Parser) -> None:
    group = parser.add_argument_group(
        "preprocessing", "These override what the weights and the .json beside DEPLOY record."
    )
    group.add_argument(
        "--mean", type=Path, metavar="FILE|B,G,R", help=".binaryproto, .npy, .mat, values, or 0"
    )
    group.add_argument("--scale", type=positive, metavar="X", help="applied after the mean")
    group.add_argument(
        "--size", type=count, metavar="N", help="the side that images are resized to"
    )
    group.add_argument("--labels", type=Path, metavar="FILE", help="class names, one per line")


def add_model(parser: Parser, several: bool = False) -> None:
    parser.add_argument(
        "--model", type=Path, required=True, metavar="DEPLOY", help="deploy prototxt"
    )
    parser.add_argument("--weights", type=Path, required=True, metavar="W", help="caffemodel")
    add_preprocessing(parser)
    add_engine(parser)
    add_devices(parser, several)


def model(args: Args, on: Compute | None = None) -> "Model":
    from ..jobs.opening import open_model
    from ..model.meaning import Stated

    stated = Stated(args.mean, args.scale, args.size, args.labels)
    return open_model(args.model, args.weights, stated, on or compute(args))


def source(args: Args, opened: "Model", labelled: bool = True) -> "Source":
    from ..data.sources import open_source
    from ..jobs.opening import held_out_by

    return open_source(args.data, args.root, args.split, partial(held_out_by, opened), labelled)


def add_sweep(parser: Parser) -> None:
    parser.add_argument("--views", type=int, choices=[1, 10], default=10, help="default: 10")
    parser.add_argument("--batch-size", type=count, metavar="N", help="images at a time")


def add_blob(parser: Parser) -> None:
    what = "default: fc6 or, in a net without one, what the last layer reads"
    parser.add_argument("--blob", metavar="NAME", help=what)


def add_selection(parser: Parser) -> None:
    parser.add_argument("--root", type=Path, metavar="DIR", help="where a list's paths start")
    parser.add_argument("--split", choices=["train", "val"], help="which part of a whole data set")


def add_source(parser: Parser) -> None:
    what = "a list file, a folder of class folders, or an LMDB"
    parser.add_argument("--data", type=Path, required=True, metavar="SOURCE", help=what)
    add_selection(parser)


def add_output(parser: Parser, name: str, kind: Kind | None = None, **options: Any) -> None:
    """A path that the command writes; any other path is an input. Without a `kind`, the job
    claims its files itself."""
    action = parser.add_argument(name, type=Path, **options)
    parser.set_defaults(outputs={**parser.get_default("outputs"), action.dest: kind})


@contextmanager
def shared_sweep(args: Args, opened: "Model") -> Iterator["Sweep"]:
    """A sweep over as many ranks as the launcher, --gpu or --ranks give."""
    from ..jobs.scoring import Sweep, together
    from ..runtime import cluster

    with (
        cluster.ranks(opened.compute.processes(), args.arguments) as place,
        together(place, opened) as ranks,
    ):
        yield Sweep(args.views, args.batch_size, ranks)


def add_recipe(parser: Parser, depths: str) -> None:
    parser.add_argument("--depth", type=int, nargs="+", choices=BLOCKS, help=f"default: {depths}")
    parser.add_argument("--preset", choices=PRESETS, help="default: paper; small suits a laptop")
    parser.add_argument(
        "--deepen",
        choices=["paper", "identity"],
        help="how deeper nets start from VGG-11; default: the preset's",
    )
    parser.add_argument("--gpus", type=count, metavar="N", help="devices that share each batch")
    parser.add_argument(
        "--stretch", type=positive, metavar="X", help="multiply the schedule's length"
    )
    parser.add_argument(
        "--crop-sides", type=count, nargs="+", metavar="N", help="the paper's are 256 224 198 168"
    )
    parser.add_argument("--seed", type=natural, metavar="N", help="default: 0")


def recipe(args: Args, **more: Any) -> Recipe:
    sides = tuple(args.crop_sides) if args.crop_sides else None
    given: dict[str, Any] = {
        "deepen": args.deepen,
        "stretch": args.stretch,
        "crop_sides": sides,
        "seed": args.seed,
    } | more
    return replace(
        PRESETS[args.preset or "paper"], **{k: v for k, v in given.items() if v is not None}
    )


def add_start(parser: Parser) -> None:
    parser.add_argument(
        *caffe_style("solver"), type=Path, required=True, metavar="S", help="solver prototxt"
    )
    parser.add_argument(
        *caffe_style("weights"),
        type=_weight_files,
        action="extend",
        default=[],
        metavar="W",
        help="caffemodels to start from, separated by commas",
    )
    parser.add_argument(
        *caffe_style("snapshot"), type=Path, metavar="STATE", help="solverstate to resume from"
    )


def _weight_files(text: str) -> list[Path]:
    return [Path(text)] if os.path.exists(text) else list(map(Path, text.split(",")))
