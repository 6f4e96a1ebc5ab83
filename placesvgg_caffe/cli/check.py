from . import console, flags


def add_arguments(parser: flags.Parser) -> None:
    flags.add_start(parser)
    flags.add_engine(parser, training=True, ranks=True)
    parser.add_argument(
        "--dialect",
        choices=flags.DIALECT_NAMES,
        help="check for a Caffe that is not installed here",
    )


def run(args: flags.Args) -> None:
    from ..jobs.train import inspect

    inputs, found = inspect(flags.training(args), flags.engine(args))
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
