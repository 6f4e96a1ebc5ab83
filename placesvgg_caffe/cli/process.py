"""Settings of the whole process, which a library has no business changing."""

import ctypes
import os
import sys

from ..runtime.launchers import OPEN_MPI, Place

PIXEL_LIMIT = 1 << 28  # 268 megapixels

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# How Open MPI passes on --bind-to, --map-by, --cpu-set and --rankfile.
_PLACEMENT = ("binding_policy", "mapping_policy", "cpu_set", "cpu_list", "rankfile")


def configure() -> None:
    """Call this before OpenCV or PyTorch is imported: they read the environment once."""
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(PIXEL_LIMIT))
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # our own message names the file
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # images are spread over threads already
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        # glibc would hand every large buffer back and fault it in again, page by page.
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_ARENA_MAX, 1)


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
