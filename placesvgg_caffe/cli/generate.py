from pathlib import Path

from ..runtime.generated import write_generated
from ..vgg.recipe import BLOCKS, Recipe
from . import flags, recipes


def add_arguments(parser: flags.Parser) -> None:
    recipes.add_recipe(parser, depths="all four")
    add = parser.add_argument
    add("--seed", type=flags.natural, metavar="N", help="default: 0")
    add("--classes", type=flags.count, metavar="N", help="default: 205, or as many as --labels has")
    add("--labels", type=Path, metavar="FILE", help="class names, such as a database's labels.txt")
    add(
        "--mean",
        type=Path,
        metavar="FILE|B,G,R",
        help="values, or a mean image; default: Places205's values",
    )
    add("--train-db", type=Path, metavar="DB", help="default: data/train_lmdb, below --out")
    add("--val-db", type=Path, metavar="DB", help="default: data/val_lmdb, below --out")
    add("--val-images", type=flags.count, metavar="N", help="default: those in --val-db, or 20500")
    flags.add_output(
        parser,
        "--out",
        default=Path(),
        metavar="DIR",
        help="gets models/ and solvers/; default: .",
    )
    add("--overwrite", action="store_true", help="set edited files aside, instead of stopping")


def _as_written(path: Path | None, out: Path) -> str | None:
    """A path from the command line as the prototxts need it, which are run from `out`."""
    if path is None:
        return None
    full, base = path.absolute(), out.absolute()
    return str(
        full.relative_to(base) if full.is_relative_to(base) and ".." not in full.parts else full
    )


def _images_in(database: Path | None) -> int | None:
    if not (database and database.exists()):
        return None
    from ..formats.database import open_database

    return len(open_database(database))


def run(args: flags.Args) -> None:
    from ..runtime.errors import InputError
    from ..vgg.generate import vgg_files

    classes, stated = None, {"val_images": args.val_images}
    if args.labels:
        from ..data.label_files import read_classes

        classes = read_classes(args.labels)
        if (args.classes or len(classes)) != len(classes):
            raise InputError(
                f"{args.labels} has {len(classes)} names, but --classes is {args.classes}"
            )
    if args.mean:
        from ..formats.mean import parse_mean, per_channel, require_pixel_range

        mean = parse_mean(str(args.mean))
        require_pixel_range(mean)
        is_image = mean.shape[:2] != (1, 1)
        stated |= (
            {"mean_file": _as_written(args.mean, args.out)}
            if is_image
            else {"mean": per_channel(mean)}
        )
    if not args.val_images:
        stated["val_images"] = _images_in(args.val_db)
    if args.recipe == "modern":
        stated["train_images"] = _images_in(args.train_db or args.out / Recipe.train_db)
    recipe = recipes.recipe(
        args,
        seed=args.seed,
        gpus=args.gpus,
        classes=len(classes) if classes else args.classes,
        train_db=_as_written(args.train_db, args.out),
        val_db=_as_written(args.val_db, args.out),
        **stated,
    )
    files: dict[Path, str] = {}
    for depth in args.depth or BLOCKS:
        files |= vgg_files(depth, recipe, classes)
    write_generated(args.out, files, args.overwrite)
    for name in files:
        print(args.out / name)
