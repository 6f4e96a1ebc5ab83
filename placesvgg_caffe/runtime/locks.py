"""One writer at a time. A lock is a regular file: under NFS and Lustre, a lock on a folder holds
on only one machine."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import Busy

_held: set[Path] = set()


@contextmanager
def locked(path: Path, busy: str) -> Iterator[None]:
    """Keep other processes from writing `path`. They get the message `busy`."""
    lock = path.parent.resolve() / f".{path.name}.lock"
    if lock in _held:  # a job within a job
        yield
        return
    new_folders = [folder for folder in lock.parents if not folder.exists()]
    descriptor = _acquire(lock, busy)
    _held.add(lock)
    try:
        yield
    finally:
        _held.remove(lock)
        lock.unlink(missing_ok=True)
        os.close(descriptor)
        with suppress(OSError):  # they stay if anything was written to them
            for folder in new_folders:
                folder.rmdir()


def _acquire(lock: Path, busy: str) -> int:
    while True:
        lock.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise Busy(busy) from None
        except OSError:  # this file system has no locks
            return descriptor
        # The last holder may have removed the file between our opening and our locking it.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), lock.stat()):
                return descriptor
        os.close(descriptor)
