import json
from pathlib import Path

from ..jobs import kinds
from ..runtime.outputs import require_writable, write_json
from . import console, flags


def add_arguments(parser: flags.Parser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("images", type=Path, nargs="+", metavar="IMAGE", help="photographs, or folders of them")
    flags.add_sweep(parser)
    add("--top", type=flags.count, default=5, metavar="N", help="classes to show; default: 5")
    flags.add_output(
        parser, "--heatmap", metavar="DIR", help="write a Grad-CAM overlay for each photograph"
    )
    flags.add_output(
        parser,
        "--json",
        kinds.PREDICTIONS,
        metavar="F",
        help="write the predictions; - prints them instead of the table",
    )


def run(args: flags.Args) -> None:
    from ..jobs.heatmaps import write_heatmaps
    from ..jobs.predict import find_images, predict

    if args.heatmap:
        require_writable(args.heatmap / "heatmap.jpg")
    paths = find_images(args.images)
    how = flags.sweep(args)
    with flags.scoring(args) as scoring:
        guesses = predict(scoring, paths, how, args.top)
        entries = [
            {"image": str(path), "predictions": [guess._asdict() for guess in best]}
            for path, best in zip(paths, guesses)
        ]
        if args.heatmap:
            scoring.close()
            labels = [best[0].label for best in guesses]
            drawn = write_heatmaps(scoring, paths, labels, how, args.heatmap)
            for file, entry in zip(drawn, entries):
                entry["heatmap"] = str(file)
    if args.json == flags.STDOUT:
        print(json.dumps(entries, indent=2))
        return
    if args.json:
        write_json(args.json, entries)
    for entry, best in zip(entries, guesses):
        print(console.printable(entry["image"]))
        for guess in best:
            print(f"  {100 * guess.probability:5.1f}%  {console.printable(guess.name)}")
        if args.heatmap:
            print(f"  heat map: {console.printable(entry['heatmap'])}")
