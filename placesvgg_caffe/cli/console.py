"""Progress, messages and tables. Results go to stdout and everything else to stderr."""

import logging
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ..formats.log import CaffeFormatter, solver_log
from ..runtime import progress
from ..runtime.errors import printable

_LINE_EVERY = 30  # seconds between progress lines, where there is no terminal to draw a bar on


class _Messages:
    """Standard error, for as long as anyone listens. Ctrl-C ends a `tee` before it ends us, and a
    terminal may close, but training must still reach its snapshot."""

    def write(self, text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


_messages = _Messages()


def drop_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def outliving_reader() -> Iterator[None]:
    """For a command that has files to finish when a `head` has had enough."""
    try:
        yield
    except BrokenPipeError:
        drop_output()


def say(message: object) -> None:
    _messages.write(f"{_printable_lines(message)}\n")


def _printable_lines(message: object) -> str:
    return re.sub(r"[^\n\t]+", lambda words: printable(words[0]), str(message))


@contextmanager
def _bar(label: str, total: int, unit: str) -> Iterator[progress.Advance]:
    from tqdm import tqdm

    with tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        leave=False,
        dynamic_ncols=True,
        smoothing=0.05,
        file=_messages,
    ) as bar:
        yield bar.update


@contextmanager
def _lines(label: str, total: int, unit: str) -> Iterator[progress.Advance]:
    start = last = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, last
        done, now = done + count, time.monotonic()
        if now - last >= _LINE_EVERY and 0 < done < total:
            last = now
            minutes, seconds = divmod(round((now - start) * (total - done) / done), 60)
            left = f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d} left"
            say(f"{label}: {done:,} of {total:,} {unit}, {left}")

    yield advance


def above_bars() -> AbstractContextManager[object]:
    """For printing results while a progress bar may be on the same terminal."""
    if sys.stdout.isatty() and "tqdm" in sys.modules:
        return sys.modules["tqdm"].tqdm.external_write_mode(_messages)
    return nullcontext()


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if sys.stderr.isatty() and "tqdm" in sys.modules:
            sys.modules["tqdm"].tqdm.write(_printable_lines(self.format(record)), _messages)
        else:
            say(self.format(record))


@contextmanager
def attached(speaks: bool, caffe_log: bool) -> Iterator[None]:
    """Show the jobs' messages. With `caffe_log`, also a solver's whole log."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    plain, solver = _AboveBars(), _AboveBars()
    if caffe_log:
        solver.setFormatter(CaffeFormatter())
    else:
        solver.addFilter(
            lambda r: r.levelno > logging.INFO or r.getMessage().startswith("Training on")
        )
    package, silent = logging.getLogger("placesvgg_caffe"), progress.display
    package.setLevel(logging.INFO)
    if speaks:
        package.addHandler(plain)
        solver_log.addHandler(solver)
        # A Caffe log shows its own progress, and its parsers expect no other lines.
        progress.display = _bar if sys.stderr.isatty() else silent if caffe_log else _lines
    try:
        yield
    finally:
        package.removeHandler(plain)
        solver_log.removeHandler(solver)
        progress.display = silent


def print_table(rows: Sequence[Sequence[str]], words: int = 1) -> None:
    """The first `words` columns are set to the left, and the figures after them to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        cells = (
            c.ljust(w) if i < words else c.rjust(w) for i, (c, w) in enumerate(zip(row, widths))
        )
        print("  ".join(cells).rstrip())
