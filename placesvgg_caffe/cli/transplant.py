from pathlib import Path

from ..vgg.recipe import TRANSPLANTED
from . import console, flags
from .guard import keeping_results_true


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="SOURCE.caffemodel", help="the trained weights"
    )
    parser.add_argument("target", type=Path, metavar="TARGET.prototxt", help="the deeper net")
    flags.add_output(parser, "out", metavar="OUT.caffemodel", help="the weights to write")
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--layers",
        type=flags.names,
        default=TRANSPLANTED,
        metavar="A,B",
        help=f"default: {', '.join(TRANSPLANTED)}",
    )
    add(
        "--identity", action="store_true", help="copy every layer, and make the new ones identities"
    )
    parser.add_argument(
        "--seed", type=flags.natural, default=0, metavar="N", help="for the fillers"
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="set OUT aside if it is not an earlier transplant, instead of stopping",
    )


def run(args: flags.Args) -> None:
    from ..jobs.opening import provenance_of
    from ..net.shapes import show
    from ..vgg.transplant import Transplant, transplant

    plan = Transplant(args.source, args.target, args.layers, args.identity, args.seed)
    with keeping_results_true(args.out):
        rows = transplant(plan, provenance_of(args.source), args.out, args.overwrite)
    table = [[row.layer, show(row.shape), row.origin] for row in rows]
    console.print_table([["Layer", "Weights", "Origin"], *table], words=3)
    print(f"Wrote {args.out}")
