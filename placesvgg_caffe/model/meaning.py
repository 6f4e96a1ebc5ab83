"""Settling a model's mean, scale, image size and class names.

A flag comes first, then what the weights record, then the .json beside the deploy file. The last
two must agree.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from ..data.label_files import read_classes
from ..data.views import Size
from ..formats.mean import from_values, parse_mean, read_mean, require_pixel_range
from ..net.shapes import show
from ..runtime.errors import InputError, some
from ..runtime.generated import was_generated
from .accounts import Account, account_of, disagreements, sidecar_account
from .preprocessing import read_preprocessing, sidecar_of
from .provenance import Provenance

SIZE_LIMIT = 4096
_FLAGS = {"mean": "--mean", "scale": "--scale", "size": "--size", "classes": "--labels"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stated:
    """What the user says, as flags or keywords."""

    mean: str | PathLike[str] | Sequence[float] | None = None
    scale: float | None = None
    size: int | None = None
    labels: Path | None = None


@dataclass(frozen=True)
class Meaning:
    mean: np.ndarray
    scale: float
    size: Size
    classes: list[str] | None


@dataclass(frozen=True)
class Ends:
    """What the deploy net takes and gives."""

    channels: int
    crop: Size
    outputs: int | None  # None unless they are class scores
    gain: float  # by which it scales its input itself, where the training net did not


def _trained_account(trained: Provenance, beside: Account, weights: Path, ends: Ends) -> Account:
    mean, scale, size = trained.mean, trained.scale, trained.size
    if trained.mean_file and (file := _find_mean_file(trained.mean_file, weights)):
        log.info(f"{weights} names the mean {trained.mean_file}, which is taken to be {file}")
        mean = read_mean(file)
    if trained.crop == (0, 0):
        size = ends.crop
    elif trained.crop != ends.crop:  # the deploy net was given another input on purpose
        size = None
    if scale not in (None, 1) and ends.gain != 1:
        scale = scale and scale / ends.gain
    return Account(mean, scale, size, account_of(trained, beside).classes)


def _find_mean_file(name: str, weights: Path) -> Path | None:
    """Its path starts where Caffe was run, which is usually above the snapshots."""
    folder = weights.resolve().parent
    places = [place / name for place in (folder, *folder.parents[:3])]
    return next((path for path in (*places, folder / Path(name).name) if path.is_file()), None)


def _stated_account(stated: Stated, trained: Account, ends: Ends) -> Account:
    mean = classes = None
    if isinstance(stated.mean, str | PathLike):
        mean = parse_mean(str(stated.mean))
    elif stated.mean is not None:
        mean = from_values(stated.mean)
    if stated.labels:
        classes = read_classes(stated.labels)
        # A net may have been trained on fewer classes than it has outputs.
        if len(classes) != len(trained.classes or ()):
            classes = read_classes(stated.labels, ends.outputs)
    size = (stated.size, stated.size) if stated.size else None
    return Account(mean, stated.scale, size, classes)


def settle(deploy: Path, weights: Path, record: Provenance, stated: Stated, ends: Ends) -> Meaning:
    beside = sidecar_account(deploy)
    trained = _trained_account(record, beside, weights, ends)
    given = _stated_account(stated, trained, ends)
    for key, (then, now) in disagreements(trained, beside).items():
        if getattr(given, key) is None:
            raise InputError(
                f"{weights} was trained with {then}, but {sidecar_of(deploy)} has {now}. Check "
                "that the files belong together. If they do, remove or correct that file, or "
                f"decide with {_FLAGS[key]}"
            )
    for key, (then, now) in disagreements(trained.or_else(beside), given, exactly=True).items():
        owner = sidecar_of(deploy) if getattr(trained, key) is None else weights
        log.warning(f"{_FLAGS[key]} overrides {then} ({owner}) with {now}")
    known = given.or_else(trained).or_else(beside)
    # Float records may really have been 0 to 1, but then the weights say so.
    if known.mean is not None and not (trained.mean is not None and 0 < trained.mean.max() < 1):
        require_pixel_range(known.mean)
    if known.classes is beside.classes:
        _require_name_for_each(known.classes, ends, sidecar_of(deploy))
    return _complete(known, deploy, weights, record, ends)


def _require_name_for_each(classes: list[str] | None, ends: Ends, sidecar: Path) -> None:
    if classes and ends.outputs not in (None, len(classes)):
        raise InputError(f"{sidecar} has {len(classes)} class names for {ends.outputs} outputs")


def _complete(
    known: Account, deploy: Path, weights: Path, record: Provenance, ends: Ends
) -> Meaning:
    """Fill the gaps from Caffe's conventions, unless there is a sign that they do not apply."""
    mean, scale, size = known.mean, known.scale, known.size
    has_sidecar = sidecar_of(deploy).exists()
    is_usual = min(ends.crop) > 200 and max(ends.crop) <= 256  # trained on crops of 256
    lost_sidecar = not has_sidecar and not is_usual and was_generated(deploy)
    mean_size = None if mean is None else (mean.shape[0], mean.shape[1])
    was_cut_from_larger = record.crop == ends.crop and mean_size != ends.crop
    if size is None:
        if mean_size not in (None, (1, 1), ends.crop):
            size = mean_size
        elif is_usual or has_sidecar:
            size = (256, 256)
        elif not (lost_sidecar or was_cut_from_larger):
            size = ends.crop
    if scale is None and not lost_sidecar:
        scale = 1.0
    if mean is None or scale is None or size is None:
        missing = [key for key, v in dict(mean=mean, scale=scale, size=size).items() if v is None]
        raise InputError(_ask_for(missing, deploy, weights, record))
    _require_fit(mean, scale, size, ends)
    has_names = ends.outputs is not None and len(known.classes or ()) <= ends.outputs
    return Meaning(mean, scale, size, known.classes if has_names else None)


def _ask_for(missing: list[str], deploy: Path, weights: Path, record: Provenance) -> str:
    hints = {
        "mean": "the mean file or its B,G,R values (104.93,113.25,116.21 for Places205), or 0 "
        "for none",
        "scale": "the factor that training applied after the mean, or 1 for none",
        "size": "the side of the images that the training crops were cut from",
    }
    stored = read_preprocessing(deploy)
    if lost := record.mean_file or (stored and stored.mean):
        hints["mean"] = f"the mean file {lost}, which is not where it was"
    flags = some([_FLAGS[key] for key in missing])
    absent = "" if stored else f", and there is no {sidecar_of(deploy).name} beside {deploy}"
    return (
        f"{flags} {'is' if len(missing) == 1 else 'are'} needed: {weights} does not say how its "
        f"images were prepared{absent}. Give {'; '.join(hints[key] for key in missing)}"
    )


def _require_fit(mean: np.ndarray, scale: float, size: Size, ends: Ends) -> None:
    if size[0] < ends.crop[0] or size[1] < ends.crop[1] or max(size) > SIZE_LIMIT:
        raise InputError(
            f"images of {show(size)} (from --size or the mean) must be no smaller than the "
            f"net's {show(ends.crop)} input and no larger than {SIZE_LIMIT}"
        )
    channels_fit = mean.shape[2] in (1, ends.channels)
    if mean.shape[:2] not in ((1, 1), size, ends.crop) or not channels_fit:
        raise InputError(
            f"the mean is {show(mean.shape)}. It must be per channel, or fit the images "
            f"({show(size)}) or the crops ({show(ends.crop)}) with {ends.channels} channels"
        )
    if not (np.isfinite(scale) and scale):
        raise InputError(f"the scale cannot be {scale}")
