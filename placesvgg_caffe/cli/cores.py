"""The cores that a rank runs on."""

import os

from ..runtime.launchers import OPEN_MPI, Place

# How Open MPI passes on --bind-to, --map-by, --cpu-set and --rankfile.
_PLACEMENT = ("binding_policy", "mapping_policy", "cpu_set", "cpu_list", "rankfile")


def take_share_of_cores(place: Place) -> None:
    """Unless it is told otherwise, Open MPI binds a rank to one core, on which its feed starves.
    Take this rank's share of the cores that mpirun itself has, before any thread starts."""
    is_told = any("_MCA_" in name and name.endswith(_PLACEMENT) for name in os.environ)
    if place.launcher != OPEN_MPI.title or is_told or not hasattr(os, "sched_getaffinity"):
        return
    available = sorted(os.sched_getaffinity(os.getppid()))
    count = len(available) // place.local_size
    if count > len(os.sched_getaffinity(0)):
        start = place.local_rank * count
        os.sched_setaffinity(0, available[start : start + count])
