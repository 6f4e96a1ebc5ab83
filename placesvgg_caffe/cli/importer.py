from pathlib import Path

from . import flags


def add_arguments(parser: flags.Parser) -> None:
    add = parser.add_argument
    add(
        "source",
        metavar="NAME|FILE",
        help="such as timm/vgg16.tv_in1k, or a .safetensors or .pth file",
    )
    flags.add_output(
        parser, "--out", required=True, metavar="DIR", help="gets the nets, solvers and weights"
    )
    add("--labels", type=Path, metavar="FILE", help="class names, one per line")
    add("--overwrite", action="store_true", help="replace an earlier import")


def run(args: flags.Args) -> None:
    from ..jobs.importer import WEIGHTS_FILE, import_vgg

    found = import_vgg(args.source, args.out, args.labels, args.overwrite)
    print(
        f"Imported {found.name} with {found.classes} classes. "
        f"It takes BGR minus {','.join(map(str, found.mean))}."
    )
    print(f"Use it with --model {args.out / 'deploy.prototxt'} --weights {args.out / WEIGHTS_FILE}")
