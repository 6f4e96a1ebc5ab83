"""Starting a job of several processes on one machine."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .launchers import MEETING, OWN, Place, find_place

_PARENT = "PLACESVGG_PARENT"


@contextmanager
def ranks(count: int, arguments: Sequence[str], folder: Path | None = None) -> Iterator[Place]:
    """The place that a launcher gave us. Without a launcher, become rank 0 of `count` processes
    and start the others as `placesvgg *arguments`."""
    place = find_place()
    if _PARENT in os.environ:
        threading.Thread(target=_follow, args=[int(os.environ[_PARENT])], daemon=True).start()
    if place.size > 1 or count <= 1:
        yield place
        return
    with tempfile.TemporaryDirectory(prefix="placesvgg-") as scratch:
        meeting = Path(scratch) / "meeting"
        shared = {OWN.size: str(count), MEETING: str(meeting), _PARENT: str(os.getpid())}
        children = [
            subprocess.Popen(
                [sys.executable, "-m", "placesvgg_caffe", *arguments],
                env=os.environ | shared | {OWN.rank: str(rank)},
                cwd=folder,
                start_new_session=True,  # signals go to rank 0, which tells the others
            )
            for rank in range(1, count)
        ]
        ending = threading.Event()
        threading.Thread(target=_watch, args=[children, ending], daemon=True).start()
        try:
            yield Place(0, count, 0, count, meeting, OWN.title)
        finally:
            ending.set()
            for child in children:
                child.kill()
                child.wait()


def _watch(children: Sequence[subprocess.Popen[bytes]], ending: threading.Event) -> None:
    """Rank 0 may be blocked where it cannot notice a dead rank, so leave from here."""
    while not ending.wait(0.5):
        for rank, child in enumerate(children, 1):
            if child.poll() and not ending.wait(5):
                os.write(2, f"Error: rank {rank} ended with status {child.returncode}\n".encode())
                os._exit(1)


def _follow(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
