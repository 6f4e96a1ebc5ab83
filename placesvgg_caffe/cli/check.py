from ..engines import open_engine
from ..engines.options import Compute
from ..formats.dialects import BVLC, FORK
from . import console, flags

_DIALECTS = {"bvlc": BVLC, "fork": FORK}


def add_arguments(parser: flags.Parser) -> None:
    flags.add_start(parser)
    flags.add_engine(parser, training=True, ranks=True)
    parser.add_argument(
        "--dialect",
        choices=_DIALECTS,
        help="check for a Caffe that is not installed here",
    )


def run(args: flags.Args) -> None:
    from ..jobs.train import inspect

    engine = flags.engine(args)
    if args.dialect:
        elsewhere = Compute("caffe", ranks=engine.processes(), dialect=_DIALECTS[args.dialect])
        engine = open_engine(elsewhere)
    inputs, found = inspect(flags.training(args), engine)
    console.print_table(inputs.train.graph.table(), words=3)
    print(
        "",
        *found.facts,
        *(f"Warning: {warning}" for warning in found.warnings),
        sep="\n",
        flush=True,
    )
    found.raise_errors()
    print("No errors found.")
