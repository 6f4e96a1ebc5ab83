"""This process's place in a job of several, and starting such a job on one machine."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .errors import InputError

_STORE, _PARENT = "PLACESVGG_STORE", "PLACESVGG_PARENT"
# The variables in which each launcher gives the rank, the size, the local rank and the local size.
# An sbatch script sees SLURM_NTASKS too, so only a step's count marks a process started by srun.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)
_JOB_NAMES = (
    "OMPI_MCA_orte_precondition_transports",
    "PMIX_NAMESPACE",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
)


@dataclass(frozen=True)
class Place:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    store: Path | None = None  # a file at which the ranks meet; else MASTER_ADDR says where


def find_place() -> Place:
    env = os.environ
    for rank, size, local_rank, local_size in _LAUNCHERS:
        if rank in env and size in env:
            count = int(env[size])
            here = int(re.split(r"\D", env.get(local_size, "1"))[0])  # Slurm writes "4(x2)"
            store = _store(count == here) if count > 1 else None
            return Place(int(env[rank]), count, int(env.get(local_rank, 0)), here, store)
    return Place()


def _store(one_machine: bool) -> Path | None:
    env = os.environ
    if _STORE in env:
        return Path(env[_STORE])
    if "MASTER_ADDR" in env:
        return None
    job = "-".join(env[name] for name in _JOB_NAMES if name in env)
    if not (job or one_machine):
        raise InputError("set MASTER_ADDR to the address of rank 0's machine")
    name = ".placesvgg-" + re.sub(r"\W", "-", job or str(os.getppid()))
    # Ranks on several machines read the same prototxts, so they share the working directory.
    return Path(tempfile.gettempdir() if one_machine else Path.cwd()) / name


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
        store = Path(scratch) / "store"
        shared = {**os.environ, _STORE: str(store), _PARENT: str(os.getpid())}
        children = [
            subprocess.Popen(
                [sys.executable, "-m", "placesvgg_caffe", *arguments],
                env=shared | dict(zip(_LAUNCHERS[0], map(str, (rank, count, rank, count)))),
                cwd=folder,
                start_new_session=True,  # signals go to rank 0, which tells the others
            )
            for rank in range(1, count)
        ]
        ending = threading.Event()
        threading.Thread(target=_watch, args=[children, ending], daemon=True).start()
        try:
            yield Place(0, count, 0, count, store)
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
