"""Settings of the whole process, which a library has no business changing."""

import atexit
import ctypes
import gc
import os
import sys

PIXEL_LIMIT = 1 << 28  # 268 megapixels

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_LARGEST_KEPT = 64 << 20  # bytes. The holes that larger buffers leave would fill gigabytes


def configure() -> None:
    """Call this before OpenCV or PyTorch is imported: they read the environment once."""
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(PIXEL_LIMIT))
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # our own message names the file
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # images are spread over threads already
    if "OMP_WAIT_POLICY" not in os.environ:
        # By default a waiting thread spins for milliseconds, on a core that its partner may need.
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # PyTorch makes a great many lasting objects. Looking through them for garbage, as they are made
    # and again at the exit, would take a quarter of a short command's time.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        # glibc would hand every large buffer back and fault it in again, page by page.
        if not libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT):  # older ones allow half of that
            libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_ARENA_MAX, 1)
