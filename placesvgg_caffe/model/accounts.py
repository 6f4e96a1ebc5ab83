"""What one source says about a model's input and classes, and where two sources differ."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.classes import class_finder, same_classes
from ..data.fitting import RESIZES
from ..data.views import Size, as_size
from ..formats.mean import from_values, per_channel, read_mean
from ..net.shapes import show
from ..runtime.errors import InputError
from .preprocessing import read_preprocessing, sidecar_of
from .provenance import Provenance


@dataclass(frozen=True)
class Account:
    """What one source says. Whatever is None, it leaves open."""

    mean: np.ndarray | None = None
    scale: float | None = None
    size: Size | None = None
    classes: list[str] | None = None
    resize: str | None = None

    def or_else(self, other: "Account") -> "Account":
        said = {key: value for key, value in vars(self).items() if value is not None}
        return replace(other, **said)


def _agree(key: str, first: Any, second: Any, exactly: bool) -> bool:
    if key == "mean" and exactly:
        fit = first.shape[:2] == second.shape[:2] or (1, 1) in (first.shape[:2], second.shape[:2])
        return fit and np.allclose(first, second, atol=0.01)
    if key == "mean":
        if first.shape != second.shape:
            first, second = np.array(per_channel(first)), np.array(per_channel(second))
        # Means are published rounded to whole grey levels.
        return bool(np.abs(first - second).max() <= 1)
    if key == "resize":
        return first == second
    if key == "classes":
        count = min(len(first), len(second))
        return same_classes(first[:count], second[:count])
    return bool(np.allclose(first, second, rtol=1e-4, atol=0))


def _shown(key: str, value: Any, other: Any) -> str:
    if key == "mean":
        values = ",".join(f"{channel:g}" for channel in per_channel(value))
        return f"the mean {values}" if value.shape[:2] == (1, 1) else f"a mean image of {values}"
    if key == "classes":
        differ = (n for n, pair in enumerate(zip(value, other)) if pair[0] != pair[1])
        label = next(differ, 0)
        return f"'{value[label]}' as class {label}"
    if key == "resize":
        return f"the resize '{value}'"
    return f"the scale {value:g}" if key == "scale" else f"images of {show(value)}"


def disagreements(
    first: Account, second: Account, exactly: bool = False
) -> dict[str, tuple[str, str]]:
    """Each key on which both speak and differ, with what each of them says."""
    found = {}
    for key, ours in vars(first).items():
        theirs = getattr(second, key)
        if ours is not None and theirs is not None and not _agree(key, ours, theirs, exactly):
            found[key] = _shown(key, ours, theirs), _shown(key, theirs, ours)
    return found


def account_of(trained: Provenance, beside: Account) -> Account:
    """Names that were only inferred from paths give way to a wholly different set of names."""
    classes = trained.classes
    if trained.names_inferred and classes and beside.classes:
        classes = classes if any(map(class_finder(beside.classes), classes)) else None
    return Account(trained.mean, trained.scale, trained.size, classes, trained.resize)


def contradictions(trained: Provenance, deploy: Path) -> dict[str, tuple[str, str]]:
    """Where the .json beside a deploy file differs from a training."""
    beside = sidecar_account(deploy)
    return disagreements(account_of(trained, beside), beside)


def sidecar_account(deploy: Path) -> Account:
    stored = read_preprocessing(deploy)
    if stored is None:
        return Account()
    if isinstance(stored.mean, str):
        file = deploy.parent / stored.mean
        mean = read_mean(file) if file.exists() else None
    else:
        mean = from_values(stored.mean)
    size = as_size(stored.size) if stored.size else None
    if stored.resize not in (None, *RESIZES):
        raise InputError(f"{sidecar_of(deploy)}: 'resize' must be one of {', '.join(RESIZES)}")
    classes = list(stored.classes) if stored.classes else None
    return Account(mean, stored.scale, size, classes, stored.resize)
