"""Signals as requests, which a run honours between two iterations."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

SIGNALS = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1)


@dataclass(frozen=True)
class Effects:
    """Each is "stop", "snapshot" or "none". SIGTERM and SIGUSR1 always stop; under mpirun and
    Slurm, the latter is the one that reaches the ranks without a kill close behind."""

    sigint: str = "stop"
    sighup: str = "snapshot"

    @contextmanager
    def caught(self, stop: Callable[[int], None], snapshot: Callable[[], None]) -> Iterator[None]:
        effects = dict(zip(SIGNALS, (self.sigint, self.sighup, "stop", "stop")))

        def handle(number: int, frame: object) -> None:
            if effects[signal.Signals(number)] == "stop":
                stop(number)
            elif effects[signal.Signals(number)] == "snapshot":
                snapshot()

        in_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, handle) for number in SIGNALS if in_main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
