"""Tables that a page offers for download."""

import base64
import csv
import io
from collections.abc import Iterable, Sequence

from ...formats.spreadsheet import as_text


def sheet(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A CSV as a link's address. The byte order mark makes spreadsheets read it as UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (header, *rows):
        writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    data = text.getvalue().encode("utf-8-sig", "replace")
    return "data:text/csv;base64," + base64.b64encode(data).decode()
