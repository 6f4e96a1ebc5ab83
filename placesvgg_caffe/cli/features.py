from pathlib import Path

from . import flags


def add_arguments(parser: flags.Parser) -> None:
    flags.add_model(parser, several=True)
    flags.add_source(parser)
    flags.add_sweep(parser)
    flags.add_blob(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="F.npz", help="gets features and labels"
    )


def run(args: flags.Args) -> None:
    from ..data.sources import open_source
    from ..jobs.features import write_features

    flags.require_outputs(args, args.out)
    source = open_source(args.data, args.root, args.split, labelled=False)
    with flags.model(args) as model, flags.shared_sweep(args, model) as how:
        blob = args.blob or model.feature_blob
        images, width = write_features(model, source, blob, how, args.out)
    if how.leads:
        print(f"Wrote {images:,} x {width:,} values of {blob} to {args.out}")
