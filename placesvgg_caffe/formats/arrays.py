"""NumPy files written a batch at a time, so that their size does not count against memory."""

from typing import IO

import numpy as np

# NumPy pads its own headers to 128 bytes. The format allows more, which marks a file as ours.
HEADER_SIZE = 320


def begin_npy(file: IO[bytes], shape: tuple[int, ...]) -> None:
    """Write the header of a float32 array. Its rows follow, as raw bytes."""
    magic = np.lib.format.magic(1, 0)
    length = HEADER_SIZE - len(magic) - 2
    header = repr({"descr": "<f4", "fortran_order": False, "shape": shape})
    file.write(magic + length.to_bytes(2, "little") + header.ljust(length - 1).encode() + b"\n")


def append_rows(file: IO[bytes], rows: np.ndarray) -> None:
    file.write(np.ascontiguousarray(rows, "<f4").tobytes())
