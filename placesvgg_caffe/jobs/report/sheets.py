"""Tables that a page offers for download."""

import base64
from collections.abc import Iterable, Sequence

from ...formats.spreadsheet import as_csv


def sheet(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A CSV as a link's address."""
    data = as_csv(header, rows).encode("utf-8", "replace")
    return "data:text/csv;base64," + base64.b64encode(data).decode()
