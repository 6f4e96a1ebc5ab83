"""The kinds of result that commands write, each with the signs that tell it from other files."""

import json
import mmap
import re
from pathlib import Path
from typing import Any

from ..runtime.generated import is_unedited
from ..runtime.outputs import Kind

EXPORT_LAYOUT = "N x H x W x C, uint8, RGB"
MODULE_LAYOUT = "N x C x H x W, float, RGB from 0 to 1"
COMPARISON_MARK = "Made by placesvgg compare"
# The first and the last columns of these tables.
COMPARISON_ENDS = (("Images", "Run", "Model", "Recipe"), ("Seconds", "Against", "Gain", "p"))
CURVE_COLUMNS = ("training", "curve", "iteration", "value")
EVENTS_SUFFIX = ".placesvgg"
_REPORT_POLICY = b"default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def _json(path: Path) -> Any:
    with path.open("rb") as file:
        start = file.read(1)
        return json.loads(start + file.read()) if start in b"[{" else None


def _are_scores(path: Path) -> bool:
    import numpy as np

    from ..formats.arrays import HEADER_SIZE

    scores = np.lib.format.open_memmap(path, "r")
    if scores.ndim != 2 or scores.dtype != np.float32:
        return False
    # Rows from a sigmoid do not add up to one, and only our header tells those apart.
    return scores.offset == HEADER_SIZE or np.allclose(scores[:100].sum(1), 1, atol=1e-3)


def _are_features(path: Path) -> bool:
    import zipfile

    with zipfile.ZipFile(path) as archive:
        arrays = {name.removesuffix(".npy") for name in archive.namelist()}
    return arrays - {"names", "classes"} == {"features", "labels"}


def _is_prediction_table(path: Path) -> bool:
    return _has_header(path, r"image(,name\d+,label\d+,probability\d+)+")


def _has_header(path: Path, pattern: str) -> bool:
    """A table is no longer ours once its owner has added a column to it."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(re.fullmatch(f"{pattern}\n", file.readline(1 << 20)))


def _is_comparison(path: Path) -> bool:
    if _has_header(path, ",.*,".join(map(",".join, COMPARISON_ENDS))):
        return True
    return _holds(path, COMPARISON_MARK.encode()) and is_unedited(path)


def _holds(path: Path, sign: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as memory:
        return memory.rfind(sign) >= 0


EVALUATION = Kind("an earlier evaluation", lambda path: {"top1", "protocol"} <= _json(path).keys())
TRANSFER = Kind(
    "an earlier transfer's figures", lambda path: {"partitions", "protocol"} <= _json(path).keys()
)
PREDICTIONS = Kind(
    "a file of earlier predictions", lambda path: {"image", "predictions"} <= _json(path)[0].keys()
)
PREDICTION_TABLE = Kind("a table of earlier predictions", _is_prediction_table)
SCORES = Kind("a file of earlier scores", _are_scores)
FEATURES = Kind("a file of earlier features", _are_features)
EXPORT = Kind(
    "an earlier export",
    lambda path: any(_holds(path, sign.encode()) for sign in (EXPORT_LAYOUT, MODULE_LAYOUT)),
)
REPORT = Kind("an earlier report", lambda path: _holds(path, _REPORT_POLICY))
COMPARISON = Kind("an earlier comparison without edits", _is_comparison)
CURVES = Kind("a table of earlier curves", lambda path: _has_header(path, ",".join(CURVE_COLUMNS)))
EVENTS = Kind(
    "a folder with nothing but earlier events of ours",
    lambda path: all(x.is_dir() or x.suffix == EVENTS_SUFFIX for x in path.rglob("*")),
    is_folder=True,
)
