"""How ranks that share only a folder agree on a new file.

A job that was killed leaves its files behind, and a requeued one has the same name. So each rank
calls under a random name, and believes only rank 0's answer to that call.
"""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import outputs
from .errors import InputError
from .launchers import Address, Place

PATIENCE = 300  # seconds
_REMARK = 15  # seconds after which waiting needs an explanation

log = logging.getLogger(__name__)


def new_store(folder: Path) -> Path:
    """For rank 0: a name that no earlier job has used, beside the folder, which it outlasts."""
    for stale in folder.parent.glob(f"{folder.name}.*.store"):
        outputs.remove(stale)
    return folder.with_name(f"{folder.name}.{secrets.token_hex(8)}.store")


def answer_calls(folder: Path, store: Path) -> None:
    for call in folder.glob("*.call"):
        if not call.with_suffix(".answer").exists():
            outputs.write_text(call.with_suffix(".answer"), store.name)


def ask_for_store(folder: Path, place: Place) -> Path:
    """For the other ranks: the file that rank 0 chose."""
    call = folder / f"{secrets.token_hex(8)}.call"
    outputs.write_text(call, "")
    answer = call.with_suffix(".answer")
    # Listing the folder makes NFS look again.
    wait_until(lambda: answer in folder.glob("*.answer"), place)
    return folder.with_name(answer.read_text())


def discard(path: Path) -> None:
    with suppress(OSError):  # NFS keeps a file for as long as another rank has it open
        outputs.remove(path)


def wait_until(has_met: Callable[[], bool], place: Place) -> None:
    start, has_remarked = time.monotonic(), False
    while not has_met():
        waited = time.monotonic() - start
        if waited > PATIENCE:
            raise InputError(f"the ranks did not meet in {PATIENCE} seconds. {_situation(place)}")
        if waited > _REMARK and not has_remarked:
            log.warning(f"Waiting for the other ranks. {_situation(place)}")
            has_remarked = True
        time.sleep(min(0.5, 0.01 + waited / 50))


def _situation(place: Place) -> str:
    if isinstance(place.meeting, Address):
        where = f"at {place.meeting.host}, port {place.meeting.port}"
    else:
        where = f"in {place.meeting}"
    if isinstance(place.meeting, Path) and not place.is_one_machine:
        where += ", which all machines must share unless MASTER_ADDR is set"
    return (
        f"By {place.launcher}, this is rank {place.rank} of {place.size}. They meet {where}. "
        "If no others were started, put 'mpirun -np 1' or 'srun -n 1' before the command, or "
        "unset WORLD_SIZE"
    )
