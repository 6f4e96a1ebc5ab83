"""Flags that several commands share."""

import argparse
import math
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..engines import open_engine
from ..engines.options import ENGINES, PRECISIONS, Compute, Gpus
from ..runtime.outputs import Kind
from ..runtime.signals import Effects

if TYPE_CHECKING:
    from ..data.groups import Groups
    from ..data.sources import Source
    from ..engines.protocol import Engine
    from ..engines.tasks import Training
    from ..jobs.scoring import Scoring, Sweep
    from ..model.meaning import Stated
    from ..model.model import TrainedModel

Parser = argparse.ArgumentParser
Args = argparse.Namespace
STDOUT = Path("-")
_LATEST = "latest"


def natural(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0 to {2**31 - 1}")
    return int(text)


def count(text: str) -> int:
    if text.startswith("-") or not natural(text):
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def size(text: str) -> tuple[int, int]:
    """A side, or HxW."""
    sides = [count(side.strip()) for side in text.lower().split("x", 1)]
    return sides[0], sides[-1]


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


def _gpus(text: str) -> Gpus:
    if text.lower() == "all":
        return "all"
    if text.lower() == "none":
        return ()
    if not all(part.isdecimal() for part in names(text)):
        raise argparse.ArgumentTypeError(f"'{text}' is neither a GPU's number nor 'none'")
    numbers = tuple(map(natural, names(text)))
    if len(set(numbers)) < len(numbers):
        raise argparse.ArgumentTypeError("a GPU is named twice")
    return numbers


def caffe_style(name: str) -> tuple[str, str]:
    return f"--{name}", f"-{name}"


def add_engine(parser: Parser, training: bool = False, ranks: bool = False) -> None:
    add = parser.add_argument
    add("--engine", choices=ENGINES, default="torch", help="default: torch")
    default = "bf16 where the hardware has it" if training else "fp32"
    add("--precision", choices=PRECISIONS, help=f"default: {default}")
    several = "0,1|all" if training or ranks else "N"
    add(*caffe_style("gpu"), type=_gpus, metavar=f"{several}|none", help="none is the CPU")
    if ranks:
        add("--ranks", type=count, metavar="N", help="processes; default: one per GPU")
    if training:
        add("--compile", action="store_true", help="train through torch.compile")


def engine(args: Args) -> "Engine":
    """The one place where the options of a computation are made."""
    given = vars(args)
    options = Compute(
        engine=args.engine,
        precision=args.precision,
        gpus=args.gpu,
        ranks=given.get("ranks"),
        compiles=given.get("compile", False),
        only_plans=given.get("dry_run", False),
    )
    return open_engine(options)


def add_preprocessing(parser: Parser) -> None:
    group = parser.add_argument_group(
        "preprocessing", "These override what the model's files record."
    )
    group.add_argument(
        "--mean", type=Path, metavar="FILE|B,G,R", help=".binaryproto, .npy, .mat, values, or 0"
    )
    group.add_argument("--scale", type=positive, metavar="X", help="applied after the mean")
    group.add_argument("--size", type=size, metavar="N|HxW", help="what images are resized to")
    group.add_argument("--labels", type=Path, metavar="FILE", help="class names, one per line")


def add_model(parser: Parser, several: bool = False) -> None:
    forms = "a model folder, a DIGITS job, a name on Hugging Face, a caffemodel or a prototxt"
    parser.add_argument("--model", type=Path, required=True, metavar="MODEL", help=forms)
    parser.add_argument("--weights", type=Path, metavar="W", help="the caffemodel of a prototxt")
    add_preprocessing(parser)
    add_engine(parser, ranks=several)


def stated(args: Args) -> "Stated":
    from ..model.meaning import Stated

    return Stated(args.mean, args.scale, args.size, args.labels)


def model(args: Args, chosen: "Engine") -> "TrainedModel":
    from ..jobs.opening import locate, open_model

    return open_model(locate(args.model, args.weights), stated(args), chosen.observe)


def scoring(args: Args) -> "Scoring":
    from concurrent.futures import ThreadPoolExecutor

    from ..jobs.opening import locate, open_model
    from ..jobs.scoring import Scoring

    chosen = engine(args)  # first, because it is quick to refuse
    files = locate(args.model, args.weights)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(chosen.get_ready)  # a failure comes again where it matters
        return Scoring(open_model(files, stated(args), chosen.observe), chosen)


def sweep(args: Args) -> "Sweep":
    from ..jobs.scoring import Sweep

    return Sweep(args.views, args.batch_size)


def source(args: Args, opened: "TrainedModel", labelled: bool = True) -> "Source":
    from ..data.sources import open_source
    from ..jobs.opening import held_out_by

    return open_source(args.data, args.root, args.split, partial(held_out_by, opened), labelled)


def add_sweep(parser: Parser) -> None:
    parser.add_argument("--views", type=int, choices=[1, 10], default=10, help="default: 10")
    parser.add_argument("--batch-size", type=count, metavar="N", help="images at a time")


def add_groups(parser: Parser) -> None:
    what = "sum classes into groups; each line is a class and its group"
    parser.add_argument("--groups", type=Path, metavar="FILE", help=what)


def groups(args: Args, opened: "TrainedModel") -> "Groups | None":
    from ..data.groups import read_groups

    return read_groups(args.groups, opened.classes, opened.class_count) if args.groups else None


def add_blob(parser: Parser) -> None:
    what = "default: fc6 or, in a net without one, what the last layer reads"
    parser.add_argument("--blob", metavar="NAME", help=what)


def add_selection(parser: Parser) -> None:
    parser.add_argument("--root", type=Path, metavar="DIR", help="where a list's paths start")
    parser.add_argument("--split", choices=["train", "val"], help="which part of a whole data set")


def add_source(parser: Parser) -> None:
    what = "a list file, a folder of class folders, or a database"
    parser.add_argument("--data", type=Path, required=True, metavar="SOURCE", help=what)
    add_selection(parser)


def add_output(parser: Parser, name: str, kind: Kind | None = None, **options: Any) -> None:
    """A path that the command writes; any other path is an input. Without a `kind`, the job
    claims its files itself."""
    action = parser.add_argument(name, type=Path, **options)
    parser.set_defaults(outputs={**parser.get_default("outputs"), action.dest: kind})


@contextmanager
def shared(args: Args, opened: "Scoring") -> Iterator[None]:
    """Score on as many ranks as the launcher, --gpu or --ranks give."""
    from ..runtime import cluster

    with cluster.ranks(opened.engine.processes(), args.arguments) as place, opened.shared(place):
        yield


def command(args: Args) -> str:
    return shlex.join(["placesvgg", *args.arguments])


def add_keeping(parser: Parser) -> None:
    what = "delete all but a training's last N snapshots; default: keep all"
    parser.add_argument("--keep-snapshots", type=count, metavar="N", help=what)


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
        *caffe_style("snapshot"),
        type=lambda text: text if text == _LATEST else Path(text),
        metavar="STATE|latest",
        help="solverstate to resume from; latest starts afresh if there is none yet",
    )


def training(args: Args, effects: Effects = Effects()) -> "Training":
    from ..engines.tasks import Training

    if args.snapshot == _LATEST:
        return Training(args.solver, args.weights, takes_latest=True, effects=effects)
    return Training(args.solver, args.weights, args.snapshot, effects=effects)


def _weight_files(text: str) -> list[Path]:
    return [Path(text)] if os.path.exists(text) else list(map(Path, text.split(",")))
