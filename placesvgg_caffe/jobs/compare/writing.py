"""A comparison as CSV, Markdown, LaTeX or HTML."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from ...formats.spreadsheet import as_csv
from ...runtime.errors import InputError, printable
from ...runtime.generated import BLANK_SEAL, sealed
from ...runtime.outputs import write_text
from ..kinds import COMPARISON_ENDS, COMPARISON_MARK
from ..report.templates import render
from .table import Comparison

_MARK = f"{COMPARISON_MARK} ({BLANK_SEAL})."
_IN_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # which a line's end would take for its own
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def _as_value(setting: str) -> object:
    """Numbers and switches are no text."""
    try:
        value = json.loads(setting)
    except ValueError:
        return setting
    return value if isinstance(value, int | float) else setting


def _csv(comparison: Comparison) -> str:
    figures = [name for title in comparison.figures for name in (title, f"{title} spread")]
    start, end = COMPARISON_ENDS
    rows = []
    for images, members in comparison.groups.items():
        for row in members:
            values = [value for figure in row.figures for value in figure]
            values = [None if value is None else round(value, 3) for value in values]
            found = row.difference
            test = (round(found.points, 3), float(f"{found.p:.3g}")) if found else (None, None)
            seconds = row.entry.seconds and round(row.entry.seconds, 1)
            words = [*row.words[:3], *map(_as_value, row.settings)]
            rows.append([images, *words, row.seeds, *values, seconds, row.against, *test])
    return as_csv([*start, *comparison.settings, "Seeds", *figures, *end], rows)


def _markdown(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        # An underscore inside a word means nothing.
        return re.sub(r"[\\`*\[\]|&~$@]|<(?!\d)|\b_|_\b", r"\\\g<0>", printable(text))

    lines, words = [f"<!-- {_MARK} -->"], len(comparison.word_columns)
    for title, members in comparison.groups.items():
        header, *rows = ([escaped(cell) for cell in row] for row in comparison.grid(members))
        rule = ["---"] * words + ["--:"] * (len(header) - words)
        lines += ["", f"On {escaped(title)}:", ""]
        lines += [f"| {' | '.join(cells)} |" for cells in (header, rule, *rows)]
    return sealed("\n".join([*lines, "", *map(escaped, comparison.notes()), ""]))


def _latex(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        return re.sub("-(?=-)", "-{}", printable(text).translate(str.maketrans(_IN_LATEX)))

    lines, words = [f"% {_MARK}"], len(comparison.word_columns)
    for title, members in comparison.groups.items():
        grid = comparison.grid(members)
        header, *rows = (" & ".join(map(escaped, cells)) + r" \\" for cells in grid)
        columns = len(grid[0])
        lines += [rf"\begin{{tabular}}{{{'l' * words}{'r' * (columns - words)}}}"]
        lines += [rf"\multicolumn{{{columns}}}{{l}}{{On {escaped(title)}}} \\"]
        lines += [r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
    return sealed("\n".join([*lines, *(f"% {printable(note)}" for note in comparison.notes()), ""]))


def _html(comparison: Comparison) -> str:
    tables = {title: comparison.grid(rows) for title, rows in comparison.groups.items()}
    words, notes = len(comparison.word_columns), comparison.notes()
    return sealed(render("comparison.html", mark=_MARK, tables=tables, words=words, notes=notes))


_FORMS: dict[str, Callable[[Comparison], str]] = {
    ".csv": _csv,
    ".md": _markdown,
    ".tex": _latex,
    ".html": _html,
}


def require_form(out: Path) -> None:
    if out.suffix.lower() not in _FORMS:
        raise InputError(f"{out} must end in one of {', '.join(_FORMS)}")


def write_comparison(comparison: Comparison, out: Path) -> None:
    write_text(out, _FORMS[out.suffix.lower()](comparison))
