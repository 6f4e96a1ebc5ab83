"""A CSV that people open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTHS = rf"(?:{_MONTH})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_RUN = re.compile(r"\s*[=+\-@]|[\t\r]")
_CONVERTED = re.compile(
    rf"""\s*(?:
        [$€£(]?[\d.,]*\d[\d.,]*(?:e[-+]?\d+)?\s?[%)]?  # a number
      | \d+(?:[-/:.\s]\d+)+(?:\s?[ap]m)? | \d+\s[ap]m?  # a date, a time or a fraction
      | (?:\d{{1,4}}[-/\s]?)?{_MONTHS}[-/\s]?\d{{1,4}} | \d{{1,4}}[-/\s]?{_MONTHS}
      | true | false
    )\s*""",
    re.I | re.X,
)
_SHOWN_AS_IT_IS = re.compile(r"0|[1-9]\d{0,10}")


def as_text(cell: str) -> str:
    """With an apostrophe in front if a spreadsheet would run it, or show something else."""
    is_changed = _CONVERTED.fullmatch(cell) and not _SHOWN_AS_IT_IS.fullmatch(cell)
    return f"'{cell}" if _RUN.match(cell) or is_changed else cell


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The byte order mark makes spreadsheets read it as UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (header, *rows):
        writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    return "\ufeff" + text.getvalue()
