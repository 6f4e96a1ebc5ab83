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

    with flags.scoring(args) as scoring:
        source = flags.source(args, scoring.model, labelled=False)
        blob = args.blob or scoring.model.feature_blob
        with flags.shared(args, scoring):
            images, width = write_features(scoring, source, blob, flags.sweep(args), args.out)
    if scoring.leads:
        print(f"Wrote {images:,} x {width:,} values of {blob} to {args.out}")
