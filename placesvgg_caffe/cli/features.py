from ..jobs import kinds
from . import flags


def add_arguments(parser: flags.Parser) -> None:
    flags.add_model(parser, several=True)
    flags.add_source(parser)
    flags.add_sweep(parser)
    flags.add_blob(parser)
    flags.add_output(
        parser,
        "--out",
        kinds.FEATURES,
        required=True,
        metavar="F.npz",
        help="gets features and labels",
    )


def run(args: flags.Args) -> None:
    from ..jobs.features import write_features

    with flags.model(args) as model:
        source = flags.source(args, model, labelled=False)
        blob = args.blob or model.feature_blob
        with flags.shared_sweep(args, model) as how:
            images, width = write_features(model, source, blob, how, args.out)
    if how.leads:
        print(f"Wrote {images:,} x {width:,} values of {blob} to {args.out}")
