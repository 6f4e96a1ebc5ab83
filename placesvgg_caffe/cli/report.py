from pathlib import Path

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


def run(args: flags.Args) -> None:
    from ..jobs.report import write_report
    from ..jobs.run.publishing import refresh_figures

    out = args.out or next((path for path in args.inputs if path.is_dir()), Path()) / "report.html"
    for folder in args.inputs:
        if (folder / INDEX).is_file():
            refresh_figures(folder)
    for problem in write_report(args.inputs, out):
        print(problem)
    print(f"Wrote {out}")
