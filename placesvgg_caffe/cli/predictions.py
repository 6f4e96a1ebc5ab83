"""Writing predictions as they come: as a table for people, as JSON and as CSV."""

import csv
import io
import json
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ..formats.spreadsheet import as_text
from ..runtime.outputs import writing
from . import console
from .flags import STDOUT

Entry = dict[str, Any]  # as in the JSON
Write = Callable[[Entry], None]


def print_entry(entry: Entry) -> None:
    with console.above_bars():
        print(console.printable(entry["image"]))
        for guess in entry["predictions"]:
            print(f"  {100 * guess['probability']:5.1f}%  {console.printable(guess['name'])}")
        if "heatmap" in entry:
            print(f"  heat map: {console.printable(entry['heatmap'])}")


@contextmanager
def _text(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    if path == STDOUT:
        yield sys.stdout
        return
    with writing(path) as file:
        text = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")
        yield text
        text.detach()


@contextmanager
def json_writer(path: Path) -> Iterator[Write]:
    with _text(path) as file:
        opening = "[\n"

        def write(entry: Entry) -> None:
            nonlocal opening
            file.write(opening + textwrap.indent(json.dumps(entry, indent=2), "  "))
            opening = ",\n"

        yield write
        file.write("\n]\n")


@contextmanager
def csv_writer(path: Path, top: int, texts: Iterable[str]) -> Iterator[Write]:
    """`texts` are those that it may come to hold. Excel reads UTF-8 only after a byte order mark,
    which trips other programs, so only a file that needs one gets it."""
    with _text(path, "utf-8" if all(map(str.isascii, texts)) else "utf-8-sig") as file:
        rows = csv.writer(file, lineterminator="\n" if path == STDOUT else "\r\n")
        columns = ("name", "label", "probability")
        rows.writerow(["image", *(f"{column}{n + 1}" for n in range(top) for column in columns)])

        def write(entry: Entry) -> None:
            cells = [as_text(entry["image"])]
            for guess in entry["predictions"]:
                cells += [as_text(guess["name"]), guess["label"], f"{guess['probability']:.6f}"]
            rows.writerow(cells)

        yield write
