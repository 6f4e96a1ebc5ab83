import sys
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from ..jobs import kinds
from ..runtime.errors import InputError
from ..runtime.outputs import require_writable
from . import console, flags
from .predictions import Entry, Write, csv_writer, json_writer, print_entry

if TYPE_CHECKING:
    from ..jobs.predict import Prediction
    from ..jobs.scoring import Problem, Scoring


def add_arguments(parser: flags.Parser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    what = "photographs, folders of them, lists or databases"
    add("images", type=Path, nargs="+", metavar="IMAGE", help=what)
    flags.add_sweep(parser)
    add("--top", type=flags.count, default=5, metavar="N", help="classes to show; default: 5")
    flags.add_groups(parser)
    add("--skip-bad", action="store_true", help="exit with 0 even if some images are unreadable")
    flags.add_output(
        parser, "--heatmap", metavar="DIR", help="write a Grad-CAM overlay for each photograph"
    )
    for name, kind in (("json", kinds.PREDICTIONS), ("csv", kinds.PREDICTION_TABLE)):
        what = f"write the predictions as {name.upper()}; - prints that instead of the table"
        flags.add_output(parser, f"--{name}", kind, metavar="F", help=what)


def run(args: flags.Args) -> None:
    from ..data.imageset import ImageSet
    from ..jobs.predict import open_images, predict

    printed = [path for path in (args.json, args.csv) if str(path) in ("-", "/dev/stdout")]
    if len(printed) > 1:
        raise InputError("only one of --json and --csv can be printed")
    if args.heatmap:
        require_writable(args.heatmap / "heatmap.jpg")
    sources, bad = open_images(args.images), []

    def on_bad(problem: "Problem") -> None:
        bad.append(problem)
        console.say(f"Left out: {problem.message}")

    total = sum(map(len, sources))
    with flags.scoring(args) as scoring, ExitStack() as files:
        model = scoring.model
        model.require_classifier()
        groups = flags.groups(args, model)
        names = groups.names if groups else list(map(model.name_of, range(model.class_count)))
        to_files = any(path and path not in printed for path in (args.json, args.csv, args.heatmap))
        writers: list[Write] = [] if printed else [print_entry]
        if args.json:
            writers.append(files.enter_context(json_writer(args.json)))
        if args.csv:
            paths = [name for s in sources if isinstance(s, ImageSet) for name in s.names]
            top = min(args.top, len(names))
            writers.append(files.enter_context(csv_writer(args.csv, top, [*names, *paths])))
        predictions = predict(scoring, sources, flags.sweep(args), args.top, on_bad, groups)
        for entry in _entries(args, scoring, predictions):
            for write in writers:
                with console.outliving_reader() if to_files else nullcontext():
                    write(entry)
                    sys.stdout.flush()
        if len(bad) == total:
            raise InputError("no image could be read")
    if bad and not args.skip_bad:
        raise InputError(
            f"{len(bad):,} of the {total:,} images could not be read. The others have their "
            "results; --skip-bad makes that a success"
        )


def _entries(
    args: flags.Args, scoring: "Scoring", predictions: Iterator["Prediction"]
) -> Iterator[Entry]:
    from ..jobs.heatmaps import write_heatmaps

    def entry(found: "Prediction") -> Entry:
        return {"image": found.image, "predictions": [guess._asdict() for guess in found.guesses]}

    if not args.heatmap:
        yield from map(entry, predictions)
        return
    every = list(predictions)
    scoring.close()  # the heat maps need the memory
    images = [(found.source, found.index_in_source, found.best_class) for found in every]
    for file, found in zip(write_heatmaps(scoring, images, flags.sweep(args), args.heatmap), every):
        yield entry(found) | {"heatmap": str(file)}
