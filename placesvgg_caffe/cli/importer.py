import shlex
from pathlib import Path

from . import console, flags


def add_arguments(parser: flags.Parser) -> None:
    add = parser.add_argument
    add(
        "source",
        metavar="NAME|FILE|FOLDER",
        help="whatever --model takes, or a timm or torchvision checkpoint",
    )
    add("--weights", type=Path, metavar="W", help="the caffemodel of a prototxt")
    flags.add_output(parser, "--out", required=True, metavar="DIR", help="the model folder to make")
    add("--overwrite", action="store_true", help="replace an earlier import")
    flags.add_preprocessing(parser)


def run(args: flags.Args) -> None:
    from ..formats.mean import per_channel
    from ..jobs.importer import Import, import_model

    job = Import(args.source, args.out, args.weights, flags.stated(args), args.overwrite)
    made = import_model(job)
    graph, record = made.graph, made.record
    assert record.mean is not None
    ending = "no class scores" if record.is_cut_off else f"{made.class_count} classes"
    colours = "BGR" if graph.sources[0].outputs[0][1] == 3 else "grey"
    mean = ",".join(f"{value:g}" for value in per_channel(record.mean))
    mean = mean if made.mean_image is None else "a mean image"
    mean += f", times {record.scale:g}" if record.scale != 1 else ""
    name = console.printable(graph.name or args.source)
    print(f"Imported {name} with {ending}. It takes {colours} minus {mean}.")
    print(f"Use it with --model {shlex.quote(str(args.out))}")
