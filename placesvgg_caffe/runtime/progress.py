"""Long jobs count their work here. It stays silent unless a front end sets `display`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], object]


@contextmanager
def _silent(label: str, total: int, unit: str) -> Iterator[Advance]:
    yield lambda count: None


display: Callable[[str, int, str], AbstractContextManager[Advance]] = _silent


def track(label: str, total: int, unit: str = "images") -> AbstractContextManager[Advance]:
    return display(label, total, unit)
