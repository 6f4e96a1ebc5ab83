from pathlib import Path

from ..runtime.errors import InputError
from . import flags
from .guard import keeping_results_true

_LARGEST = 4096


def add_arguments(parser: flags.Parser) -> None:
    add = parser.add_argument
    add(
        "source",
        type=Path,
        metavar="SOURCE",
        help="a list file, class folders, or a data set with --split",
    )
    flags.add_output(parser, "db", metavar="DB", help="the folder to make")
    flags.add_selection(parser)
    add("--labels", type=Path, metavar="FILE", help="class names in the order of their numbers")
    add(
        "--size",
        type=flags.size,
        default=(256, 256),
        metavar="N|HxW",
        help="of each image; default: 256",
    )
    add("--gray", action="store_true", help="store one channel instead of three")
    add("--encode", choices=["jpg", "png"], help="store compressed images instead of raw pixels")
    add("--no-shuffle", action="store_true", help="keep the source's order")
    add("--seed", type=flags.natural, default=0, metavar="N", help="of the shuffle; default: 0")
    add(
        "--skip-bad",
        action="store_true",
        help="leave out missing and unreadable images, and list them",
    )
    add("--overwrite", action="store_true", help="replace an existing database")


def run(args: flags.Args) -> None:
    from ..data.label_files import read_classes
    from ..data.pack import PackOptions, pack
    from ..data.records import SKIPPED_FILE
    from ..data.sources import read_images
    from ..data.views import as_stored

    if max(args.size) > _LARGEST:
        raise InputError(f"--size can be at most {_LARGEST}")
    source = read_images(args.source, args.root, args.split)
    if args.labels:
        source = source.under(read_classes(args.labels))
    options = PackOptions(
        size=as_stored(args.size),
        encode=args.encode,
        shuffle=not args.no_shuffle,
        seed=args.seed,
        skip_bad=args.skip_bad,
        overwrite=args.overwrite,
        is_grey=args.gray,
    )
    with keeping_results_true(args.db):
        packed = pack(source, args.db, options)
    classes = f" in {len(source.classes)} classes" if source.classes else ""
    print(f"Packed {packed.count:,} images{classes} into {args.db}")
    print(f"Mean ({'grey' if args.gray else 'B,G,R'}): {','.join(map(str, packed.mean))}")
    if packed.skipped:
        print(f"Left out {len(packed.skipped):,}, which are listed in {args.db / SKIPPED_FILE}")
