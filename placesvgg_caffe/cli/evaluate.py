from typing import Any

from ..jobs import kinds
from ..runtime.outputs import write_json
from . import console, flags


def add_arguments(parser: flags.Parser) -> None:
    flags.add_model(parser, several=True)
    flags.add_source(parser)
    flags.add_sweep(parser)
    flags.add_groups(parser)
    flags.add_output(parser, "--json", kinds.EVALUATION, metavar="F", help="write the figures")
    what = "write images x classes probabilities"
    flags.add_output(parser, "--scores", kinds.SCORES, metavar="F.npy", help=what)


def describe(protocol: dict[str, Any]) -> str:
    size, crop = (" x ".join(map(str, protocol[key])) for key in ("size", "crop"))
    views = (
        "four corners, the centre and their mirrors" if protocol["views"] == 10 else "the centre"
    )
    mean = (
        "a mean image"
        if protocol["mean"] == "image"
        else f"mean {','.join(map(str, protocol['mean']))}"
    )
    how = f" ({protocol['resize']}, antialiased)" if "resize" in protocol else ""
    parts = [f"Resized to {size}{how}", f"{views} at {crop}", mean, f"scale {protocol['scale']:g}"]
    return "; ".join([*parts, protocol["engine"]])


def run(args: flags.Args) -> None:
    from ..jobs.evaluate import evaluate

    with flags.scoring(args) as scoring:
        source = flags.source(args, scoring.model)
        groups = flags.groups(args, scoring.model)
        with flags.shared(args, scoring):
            found = evaluate(scoring, source, flags.sweep(args), args.scores, groups).summary
    if not scoring.leads:
        return
    if args.json:
        write_json(args.json, found)
    rows = [("Centre crop", "centre_")]
    if args.views == 10:
        rows.insert(0, ("Ten views", ""))
    table = [[title, *(f"{found[f'{key}top{k}']:.2f}%" for k in (1, 5))] for title, key in rows]
    console.print_table([[f"{found['images']:,} images", "Top-1", "Top-5"], *table])
    print(describe(found["protocol"]))
