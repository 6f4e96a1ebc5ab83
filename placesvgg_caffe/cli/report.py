from pathlib import Path

from ..jobs.kinds import CURVES, EVENTS
from ..runtime.runs import INDEX
from . import flags


def add_arguments(parser: flags.Parser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        type=Path,
        nargs="+",
        metavar="RUN_DIR|LOG",
        help="a run's folder, and logs of any Caffe",
    )
    flags.add_output(
        parser,
        "--out",
        metavar="F.html",
        help="default: report.html, in the folder if one is given",
    )
    flags.add_output(parser, "--csv", CURVES, metavar="F", help="also write the curves as a table")
    flags.add_output(
        parser, "--tensorboard", EVENTS, metavar="DIR", help="also write them as events"
    )


def run(args: flags.Args) -> None:
    from ..jobs.report.exports import write_csv, write_events
    from ..jobs.report.logs import read_inputs
    from ..jobs.report.page import write_report
    from ..jobs.run.publishing import refresh_figures

    out = args.out or next((path for path in args.inputs if path.is_dir()), Path()) / "report.html"
    for folder in args.inputs:
        if (folder / INDEX).is_file():
            refresh_figures(folder)
    for problem in write_report(args.inputs, out):
        print(problem)
    print(f"Wrote {out}")
    exports = [
        pair for pair in ((args.csv, write_csv), (args.tensorboard, write_events)) if pair[0]
    ]
    if exports:
        _, own, others = read_inputs(args.inputs)
        for path, write in exports:
            write(own | others, path)
            print(f"Wrote {path}")
