from pathlib import Path
from typing import TYPE_CHECKING

from ..runtime.errors import InputError
from . import console, flags, recipes

if TYPE_CHECKING:
    from ..jobs.run.request import Request


def add_arguments(parser: flags.Parser) -> None:
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        required=True,
        metavar="DIR",
        help="Places205, Places365, train/ with val/ or test/, class folders, "
        "or train_lmdb/ with val_lmdb/",
    )
    flags.add_output(parser, "--out", required=True, metavar="DIR", help="the run's folder")
    add(
        "--transfer",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="DIR",
        help="data sets for the SVM",
    )
    recipes.add_recipe(parser, depths="11 13 16")
    add(
        "--seed",
        type=flags.natural,
        nargs="+",
        action="extend",
        metavar="N",
        help="default: 0; several give a mean and a spread",
    )
    flags.add_engine(parser, training=True)
    flags.add_keeping(parser)
    add("--encode", choices=["jpg", "png"], help="pack compressed images instead of raw pixels")
    add("--skip-bad", action="store_true", help="leave out missing and unreadable images")
    short = parser.add_mutually_exclusive_group().add_argument
    short("--dry-run", action="store_true", help="only print the training commands")
    short("--prepare", action="store_true", help="only pack, and write the files to be edited")
    add("--model", type=Path, metavar="MODEL", help="fine-tune this instead of training VGGs")
    add(
        "--weights",
        type=Path,
        metavar="W",
        help="the caffemodel of a prototxt; alone, that of deploy.prototxt beside it",
    )
    add(
        "--head",
        choices=["svm", "new"],
        help="start from an SVM and train the top third (default), or train all below a new layer",
    )
    flags.add_preprocessing(parser)


def run(args: flags.Args) -> None:
    from ..jobs.run.reproduce import dry_run
    from ..jobs.run.request import Request
    from ..model.loading import without_weights

    fine_tunes = args.model or args.weights
    of_recipe, of_model = (
        ("depth", "preset", "recipe", "deepen", "crop_sides"),
        ("mean", "scale", "size", "labels", "head"),
    )
    misplaced = of_recipe if fine_tunes else of_model
    if given := [f"--{name.replace('_', '-')}" for name in misplaced if getattr(args, name)]:
        verb = "does not go" if fine_tunes else "only goes"
        raise InputError(f"{given[0]} {verb} with --weights or --model")
    engine = flags.engine(args)
    seeds = args.seed or [0]
    if len(set(seeds)) < len(seeds):
        raise InputError("--seed names a seed twice")
    trained, trained_name = None, ""
    if fine_tunes:
        named = args.weights or args.model
        if not args.model:
            beside = args.weights.parent / "deploy.prototxt"
            is_alone = args.weights.is_file() and not beside.exists()
            args.model, args.weights = (args.weights, None) if is_alone else (beside, args.weights)
        trained_name = named.absolute().name
        trained = without_weights(flags.model(args, engine))
    request = Request(
        data=args.data,
        out=args.out,
        recipe=recipes.recipe(args),
        usual=recipes.usual_recipe(args),
        command=flags.command(args),
        seeds=seeds,
        depths=args.depth or (11, 13, 16),
        transfer=args.transfer,
        engine=engine,
        gpus=args.gpus,
        encode=args.encode,
        skip_bad=args.skip_bad,
        keep=args.keep_snapshots,
        only_prepares=args.prepare,
        trained=trained,
        trained_name=trained_name,
        head=args.head,
    )
    if args.dry_run:
        print(*dry_run(request), sep="\n")
    else:
        run_and_show(request)


def run_and_show(request: "Request") -> None:
    from ..jobs.run.reproduce import reproduce
    from ..jobs.run.results import results_table

    results = reproduce(request)
    if request.only_prepares:
        folders = " and ".join(str(request.out / name) for name in ("models", "solvers"))
        print(
            f"The files to edit are in {folders}. The same command without --prepare trains them."
        )
        return
    print()
    console.print_table(results_table(results))
    count = next(iter(results.values()))["images"]
    images = "synthetic validation images" if request.synthetic else "validation images"
    print(f"\nPer cent, measured on {count:,} {images} with ten views.")
    if any("seeds" in entry for entry in results.values()):
        print("The mean over the seeds, ± their standard deviation.")
    print(f"Report: {request.out / 'report.html'}")
