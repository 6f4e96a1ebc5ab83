"""Opening and writing Caffe's HDF5 files. Only here is h5py imported, and only when one is met."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..runtime import outputs
from ..runtime.errors import InputError, first_line, some
from ..runtime.files import MIB, require_file

SUFFIX = ".h5"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_FILE_LIMIT = 1 << 50
_BLOB_LIMIT = 2048 * MIB  # values, as in Caffe


def is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE


def naming_problem(layers: Iterable[str]) -> str | None:
    odd = [name for name in layers if "/" in name or name in ("", ".")]
    return f"Caffe cannot keep layers with names like {some(odd, 2)} in HDF5" if odd else None


@contextmanager
def reading(path: Path, kind: str) -> Iterator[Any]:
    """A file whose failures say that `path` is not a Caffe `kind`."""
    import h5py

    require_file(path, kind, _FILE_LIMIT)
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        cause = first_line(error.args[-1] if error.args else error)
        raise InputError(f"{path} is not a Caffe {kind} in HDF5: {cause}") from None


@contextmanager
def writing(path: Path, durable: bool) -> Iterator[Any]:
    import h5py

    with outputs.writing(path, durable) as stream, h5py.File(stream, "w") as file:
        yield file


@contextmanager
def amending(path: Path) -> Iterator[Any]:
    import h5py

    with outputs.amending(path) as stream, h5py.File(stream, "r+") as file:
        yield file


def read_blob(dataset: Any) -> np.ndarray:
    if dataset.size >= _BLOB_LIMIT:
        raise ValueError(f"{dataset.name} is too large for a blob")
    return np.asarray(dataset, np.float32)


def read_numbered(group: Any) -> list[np.ndarray]:
    """The blobs named 0, 1 and so on. One that is skipped comes back empty."""
    held = {int(name): group[name] for name in group if name.isdecimal() and len(name) < 7}
    held = {number: item for number, item in held.items() if hasattr(item, "shape")}
    count = max(held, default=-1) + 1
    return [read_blob(held[n]) if n in held else np.empty(0, np.float32) for n in range(count)]


def write_numbered(group: Any, blobs: Sequence[np.ndarray]) -> None:
    for number, blob in enumerate(blobs):
        group.create_dataset(str(number), data=np.asarray(blob, np.float32))


def groups_below(group: Any) -> list[tuple[str, Any]]:
    """HDF5 lists them by name. Where their values lie in the file tells the order of writing, at
    least for those of more than 2 KiB."""
    import h5py

    ends: dict[str, int] = {}

    def note(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and (owner := path.rpartition("/")[0]):
            ends[owner] = max(ends.get(owner, 0), item.id.get_offset() or 0)

    group.visititems(note)
    return [(name, group[name]) for name in sorted(ends, key=ends.__getitem__)]
