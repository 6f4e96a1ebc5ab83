from pathlib import Path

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
    add(
        "--out",
        type=Path,
        metavar="F.html",
        help="default: report.html, in the folder if one is given",
    )


def run(args: flags.Args) -> None:
    from ..jobs.report import write_report

    out = args.out or next((path for path in args.inputs if path.is_dir()), Path()) / "report.html"
    for problem in write_report(args.inputs, out):
        print(problem)
    print(f"Wrote {out}")
