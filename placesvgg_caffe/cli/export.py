from ..jobs import kinds
from . import flags


def add_arguments(parser: flags.Parser) -> None:
    flags.add_model(parser)
    flags.add_output(
        parser,
        "--out",
        kinds.EXPORT,
        required=True,
        metavar="F.onnx|F.pt2|F.safetensors",
        help="the file to write",
    )


def run(args: flags.Args) -> None:
    from ..jobs.export import export

    with flags.scoring(args) as scoring:
        difference = export(scoring, args.out)
    print(f"Wrote {args.out}. Its probabilities are within {difference:.0e} of the engine's.")
    if args.out.suffix == ".safetensors":
        print("It is the state dict of load_model(...).module().")
        return
    taken = scoring.model.preparation
    colours = "RGB" if taken.channels == 3 else "grey"
    print(
        f"It takes uint8 {colours} crops, N x {taken.crop[0]} x {taken.crop[1]} x {taken.channels}."
    )
