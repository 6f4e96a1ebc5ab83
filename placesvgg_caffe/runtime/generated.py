"""Generated text files. Each carries its own checksum, so a user's edits are never overwritten."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .errors import InputError
from .files import text_as_written
from .outputs import Kind, claimed, write_text
from .runs import run_holding

BLANK_SEAL = "unedited-00000000"
_SEAL = re.compile(r"unedited-[0-9a-f]{8}")


def sealed(text: str) -> str:
    checksum = zlib.crc32(os.fsencode(_SEAL.sub(BLANK_SEAL, text)))
    return _SEAL.sub(f"unedited-{checksum:08x}", text)


def was_generated(path: Path) -> bool:
    """Whether the file started as one of ours, edited since or not."""
    return bool(_SEAL.search(text_as_written(path)))


def is_unedited(path: Path) -> bool:
    text = text_as_written(path)
    return bool(_SEAL.search(text)) and sealed(text) == text


_GENERATED = Kind("a generated file without edits", is_unedited, follows_links=False)


@contextmanager
def _claimed_all(folder: Path, names: Iterable[Path], overwrite: bool) -> Iterator[None]:
    with ExitStack() as claims:
        for name in names:
            path = folder / name
            if path.exists() and (run := run_holding(path)):
                raise InputError(
                    f"{path} belongs to the run in {run}. Choose another --out. To change the "
                    "run, edit its files or give 'reproduce' other flags"
                )
            claims.enter_context(claimed(path, _GENERATED, overwrite))
        yield


def require_generated_or_absent(folder: Path, names: Iterable[Path], overwrite: bool) -> None:
    """Fail now if `write_generated` would."""
    with _claimed_all(folder, names, overwrite):
        pass


def write_generated(folder: Path, texts: Mapping[Path, str], overwrite: bool = False) -> None:
    """Write all of the files, or none."""
    with _claimed_all(folder, texts, overwrite):
        for name, text in texts.items():
            write_text(folder / name, text)
