"""The failures that users are meant to read."""

import re
from collections.abc import Sequence


class InputError(Exception):
    """A file, flag or installation is at fault. The message names it and the cause."""


class Unsupported(InputError):
    """Nothing is wrong with it, and some Caffe may run it. The message names the thing alone."""


class Busy(InputError):
    """Another process is writing there."""


class Interrupted(Exception):
    """A signal stopped a run before its end."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def first_line(error: object) -> str:
    """The gist of another library's message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def some(items: Sequence[object], most: int = 8) -> str:
    """A comma-separated list that stays short enough for a message."""
    shown = ", ".join(str(item) for item in items[:most])
    shown = shown.encode(errors="backslashreplace").decode()  # file names need not be UTF-8
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def printable(text: object) -> str:
    """Names come from users' files, and must not steer a terminal or break a line."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: repr(found[0])[1:-1], str(text)
    )
