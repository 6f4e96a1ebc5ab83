from pathlib import Path

from ..jobs import kinds
from ..runtime.outputs import write_json
from . import flags
from .evaluate import describe


def add_arguments(parser: flags.Parser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        required=True,
        metavar="DIR",
        help="MIT67, SUN397, or train/ with test/ or val/",
    )
    flags.add_sweep(parser)
    flags.add_blob(parser)
    add(
        "--svm-c",
        type=flags.positive,
        metavar="C",
        help="default: by cross-validation on the training split",
    )
    flags.add_output(parser, "--json", kinds.TRANSFER, metavar="F", help="write the figures")


def run(args: flags.Args) -> None:
    from ..jobs.transfer import open_transfer_set, transfer

    data = open_transfer_set(args.data)
    with flags.scoring(args) as scoring:
        found = transfer(scoring, data, flags.sweep(args), args.blob, args.svm_c)
    if args.json:
        write_json(args.json, found)
    partitions = found["partitions"]
    spread = (
        f" +- {found['spread']:.2f} over {len(partitions)} partitions"
        if len(partitions) > 1
        else ""
    )
    print(f"Mean per-class accuracy: {found['accuracy']:.2f}%{spread} ({found['classes']} classes)")
    costs = ", ".join(dict.fromkeys(f"{partition['svm_c']:g}" for partition in partitions))
    chosen = "" if args.svm_c else " by cross-validation"
    print(f"{found['protocol']['blob']}, L2 norm, linear SVM with C = {costs}{chosen}")
    print(describe(found["protocol"]))
