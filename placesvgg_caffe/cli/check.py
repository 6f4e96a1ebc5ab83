from ..formats.dialects import BVLC, FORK
from . import console, flags

_DIALECTS = {"bvlc": BVLC, "fork": FORK}


def add_arguments(parser: flags.Parser) -> None:
    flags.add_start(parser)
    flags.add_engine(parser, training=True)
    flags.add_devices(parser)
    parser.add_argument(
        "--dialect", choices=_DIALECTS, help="check for a Caffe that is not installed here"
    )


def run(args: flags.Args) -> None:
    from ..jobs.train import Training, inspect

    training = Training(args.solver, args.weights, args.snapshot)
    inputs, found = inspect(training, flags.compute(args), _DIALECTS.get(args.dialect))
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
