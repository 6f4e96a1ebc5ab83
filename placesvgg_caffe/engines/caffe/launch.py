"""Starting Caffe, and following it to its end."""

import math
import re
import shutil
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...formats.log import FINISHED, ITERATION, solver_log
from ...runtime import progress
from ...runtime.errors import InputError, Interrupted
from ...runtime.signals import Effects
from .install import Caffe, environment, reason

_GRACE = 5  # seconds
# Or Open MPI 4 and 5 would bind each rank, with its reading thread, to one core.
_UNBOUND = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
# Caffe says this when it has closed the caffemodel.
_STATE_SNAPSHOT = re.compile(r"Snapshotting solver state to .*_iter_(\d+)\.solverstate(\.h5)?$")


@dataclass(frozen=True)
class Watch:
    """What following a training needs."""

    left: range  # the iterations that it has to do
    on_snapshot: Callable[[int], None]  # given the iteration of each caffemodel, once that is whole
    snapshots_at_end: bool


def follow(
    caffe: Caffe, command: Sequence[str], folder: Path, effects: Effects, watch: Watch | None = None
) -> None:
    """Run Caffe and relay its log. A training comes with a `watch`."""
    if not shutil.which(command[0]):
        raise InputError(f"{command[0]} is not on the PATH")
    child = subprocess.Popen(
        command,
        cwd=folder,
        env=_UNBOUND | environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,  # or Ctrl-C would reach it twice
    )
    received: list[int] = []
    can_snapshot = not caffe.dialect.lists_devices and watch is not None

    def stop(number: int) -> None:
        received.append(number)
        if can_snapshot and watch and not watch.snapshots_at_end:
            child.send_signal(signal.SIGHUP)
        # BVLC Caffe snapshots on SIGINT, but dies of SIGTERM. The fork dies of any signal.
        child.send_signal(signal.SIGINT if can_snapshot else signal.SIGTERM)

    def snapshot() -> None:
        if can_snapshot:
            child.send_signal(signal.SIGHUP)

    try:
        with effects.caught(stop, snapshot):
            finished, tail = _relay(child, watch)
    finally:
        child.terminate()  # mpirun then takes its ranks down
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE)
        child.kill()
    if finished or (watch is None and child.returncode == 0):
        return
    if received or child.returncode == 0:
        message = "Caffe stopped early. Resume from its last solverstate with --snapshot"
        raise Interrupted(message, received[0] if received else signal.SIGINT)
    raise InputError(f"Caffe failed with status {child.returncode}: {reason(tail)}")


def _relay(child: subprocess.Popen[str], watch: Watch | None) -> tuple[bool, deque[str]]:
    assert child.stdout
    tail: deque[str] = deque(maxlen=200)
    left = watch.left if watch else range(0)
    finished, reached = False, left.start
    written: list[int] = []

    def report_snapshots(before: float) -> None:
        # A signal can make Caffe write one iteration twice, so wait until it has moved on.
        while watch and written and written[0] < before:
            watch.on_snapshot(written.pop(0))

    def end() -> None:
        # The fork can hang after its last line, when every snapshot is already written.
        solver_log.info("Caffe has finished but does not exit, so it is being ended")
        child.terminate()

    overdue = threading.Timer(_GRACE, end)
    overdue.daemon = True
    with progress.track("Training in Caffe", len(left), "iterations") as advance:
        for line in child.stdout:
            if overdue.finished.is_set():  # only the stack traces of its ending follow
                continue
            tail.append(line)
            solver_log.info(line.rstrip("\n"), extra={"relayed": True})
            if found := ITERATION.search(line):
                advance(int(found[1]) - reached)
                reached = int(found[1])
                report_snapshots(before=reached)
                if found[2] == "loss" and not math.isfinite(float(found[3])):
                    raise InputError(
                        f"training diverged at iteration {reached}: the loss is not finite. "
                        "Lower base_lr or set clip_gradients"
                    )
            elif found := _STATE_SNAPSHOT.search(line):
                report_snapshots(before=int(found[1]))
                written[:] = [int(found[1])]
            # After an early stop, the program says "Optimization Done." all the same.
            elif FINISHED in line and "solver.cpp" in line and not finished:
                finished = True
                overdue.start()
    child.wait()
    overdue.cancel()
    with suppress(InputError):  # a Caffe that was killed may have left it cut off
        report_snapshots(before=math.inf)
    return finished, tail
