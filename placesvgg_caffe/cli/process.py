"""Settings of the whole process, which a library has no business changing."""

import ctypes
import os
import sys

PIXEL_LIMIT = 1 << 28  # 268 megapixels

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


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
