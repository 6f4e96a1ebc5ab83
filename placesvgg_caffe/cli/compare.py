from pathlib import Path

from ..jobs.kinds import COMPARISON
from . import console, flags


def add_arguments(parser: flags.Parser) -> None:
    what = "runs' folders; the others are tested against the first"
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN_DIR", help=what)
    flags.add_output(
        parser, "--out", COMPARISON, metavar="F.csv|F.md|F.tex|F.html", help="also write the table"
    )


def run(args: flags.Args) -> None:
    from ..jobs.compare.entries import read_entries
    from ..jobs.compare.table import compare
    from ..jobs.compare.writing import require_form, write_comparison

    if args.out:
        require_form(args.out)
    comparison = compare(read_entries(args.runs))
    if args.out:
        write_comparison(comparison, args.out)
    for title, rows in comparison.groups.items():
        print(f"On {console.printable(title)}:")
        console.print_table(comparison.grid(rows), words=len(comparison.word_columns))
        print()
    print(*map(console.printable, comparison.notes()), sep="\n")
