from pathlib import Path

from . import flags


def add_arguments(parser: flags.Parser) -> None:
    add = parser.add_argument
    add(
        "source",
        metavar="NAME|FILE",
        help="such as timm/vgg16.tv_in1k, or a .safetensors or .pth file",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="gets the nets, solvers and weights")
    add("--labels", type=Path, metavar="FILE", help="class names, one per line")
    add("--overwrite", action="store_true", help="replace an earlier import")


def run(args: flags.Args) -> None:
    from ..data.classes import read_classes
    from ..jobs.importer import WEIGHTS_FILE, import_vgg

    classes = read_classes(args.labels) if args.labels else None
    found = import_vgg(args.source, args.out, classes, args.overwrite)
    print(
        f"Imported {found.name} with {found.classes} classes. "
        f"It takes BGR minus {','.join(map(str, found.mean))}."
    )
    print(f"Use it with --model {args.out / 'deploy.prototxt'} --weights {args.out / WEIGHTS_FILE}")
