"""Generated text files. Each carries its own checksum, so a user's edits are never overwritten."""

import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

from .errors import InputError, some
from .files import require_writable, write_text

BLANK_SEAL = "unedited-00000000"
_SEAL = re.compile(r"unedited-[0-9a-f]{8}")


def sealed(text: str) -> str:
    checksum = zlib.crc32(os.fsencode(_SEAL.sub(BLANK_SEAL, text)))
    return _SEAL.sub(f"unedited-{checksum:08x}", text)


def _is_edited(path: Path) -> bool:
    text = path.read_text("utf-8", "surrogateescape")
    return not _SEAL.search(text) or sealed(text) != text


def write_generated(folder: Path, texts: Mapping[Path, str], overwrite: bool = False) -> None:
    for name in texts:
        require_writable(folder / name)
    edited = [folder / n for n in texts if (folder / n).exists() and _is_edited(folder / n)]
    if edited and not overwrite:
        raise InputError(
            f"these files were edited or written by hand: {some(edited, 4)}. "
            "Add --overwrite to replace them, or choose another --out"
        )
    for name, text in texts.items():
        write_text(folder / name, text)
