"""Settling a model's mean, scale, image size and class names.

A flag comes first, then the data layer of a train_val, then what the weights record, then the .json
beside the deploy file, and last a folder's loose files. The weights must agree with the other two.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from ..data.fitting import RESIZES, Resize
from ..data.label_files import read_classes
from ..data.views import Size
from ..formats.mean import as_mean, parse_mean, require_pixel_range
from ..net.shapes import show
from ..runtime.errors import InputError, some
from ..runtime.generated import was_generated
from .accounts import Account, account_of, disagreements, sidecar_account
from .preprocessing import read_preprocessing, sidecar_of
from .provenance import Provenance
from .surroundings import Surroundings

SIZE_LIMIT = 4096
_FLAGS = {"mean": "--mean", "scale": "--scale", "size": "--size", "classes": "--labels"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stated:
    """What the user says, as flags or keywords."""

    mean: str | PathLike[str] | Sequence[float] | np.ndarray | None = None
    scale: float | None = None
    size: Size | None = None
    labels: Path | list[str] | None = None

    def images(self) -> Account:
        """All but the names, which cannot be read until the net's outputs are known."""
        if isinstance(self.mean, str | PathLike):
            return Account(parse_mean(str(self.mean)), self.scale, self.size)
        mean = None if self.mean is None else as_mean(np.asarray(self.mean), "the mean")
        return Account(mean, self.scale, self.size)


@dataclass(frozen=True)
class Meaning:
    mean: np.ndarray
    scale: float
    size: Size
    classes: list[str] | None
    resize: Resize | None


@dataclass(frozen=True)
class Ends:
    """What the deploy net takes and gives."""

    channels: int
    crop: Size
    outputs: int | None  # None unless they are class scores
    gain: float  # by which it scales its input itself, where the training net did not
    takes_whole_images: bool


def _for_this_net(said: Provenance, ends: Ends, beside: Account = Account()) -> Account:
    """What a training's data layer means for a deploy net."""
    scale, size = said.scale, said.size
    if said.crop == (0, 0) or ends.takes_whole_images:
        size = ends.crop
    elif said.crop != ends.crop:  # the deploy net was given another input on purpose
        size = None
    if scale not in (None, 1) and ends.gain != 1:
        scale = scale and scale / ends.gain
    return Account(said.mean, scale, size, account_of(said, beside).classes, said.resize)


def _stated_classes(labels: Path | list[str], trained: Account, ends: Ends) -> list[str]:
    if isinstance(labels, list):
        if ends.outputs not in (None, len(labels)):
            raise InputError(f"labels has {len(labels)} names for {ends.outputs} outputs")
        return labels
    classes = read_classes(labels)
    # A net may have been trained on fewer classes than it has outputs.
    if len(classes) != len(trained.classes or ()):
        return read_classes(labels, ends.outputs)
    return classes


def _require_agreement(
    trained: Account, other: Account, given: Account, weights: Path, speaker: Path | None
) -> None:
    for key, (then, now) in disagreements(trained, other).items():
        if getattr(given, key) is None:
            flag = f", or decide with {_FLAGS[key]}" if key in _FLAGS else ""
            raise InputError(
                f"{weights} was trained with {then}, but {speaker} has {now}. Check that the files "
                f"belong together. If they do, remove or correct that file{flag}"
            )


def settle(
    around: Surroundings,
    weights: Path,
    record: Provenance,
    given: Account,
    labels: Path | list[str] | None,
    ends: Ends,
) -> Meaning:
    sidecar = sidecar_of(around.net) if around.net else None
    beside = sidecar_account(around.net) if around.net else Account()
    trained, tested = _for_this_net(record, ends, beside), _for_this_net(around.testing, ends)
    if labels:
        given = replace(given, classes=_stated_classes(labels, trained, ends))
    _require_agreement(trained, beside, given, weights, sidecar)
    # A net may test otherwise than it trains, and at any size.
    training = replace(_for_this_net(around.training, ends), size=None)
    _require_agreement(trained, training, given, weights, around.train_val)
    recorded = tested.or_else(trained).or_else(beside)
    speakers = ((tested, around.train_val), (trained, weights), (beside, sidecar))
    for key, (then, now) in disagreements(recorded, given, exactly=True).items():
        speaker = next(path for said, path in speakers if getattr(said, key) is not None)
        log.warning(f"{_FLAGS[key]} overrides {then} ({speaker}) with {now}")
    known = given.or_else(recorded).or_else(Account(around.loose_mean))
    # Float records may really have been 0 to 1, but then the files say so.
    if known.mean is not None and not any(_is_fraction(said.mean) for said in (trained, tested)):
        require_pixel_range(known.mean)
    if sidecar and known.classes is beside.classes:
        _require_name_for_each(known.classes, ends, sidecar)
    if known.classes is None:
        known = replace(known, classes=around.loose_classes(ends.outputs))
    if given.size and known.resize in RESIZES:  # the whole image, at the size that was asked for
        known = replace(known, resize=str(RESIZES[known.resize]._replace(keeps_aspect=False)))
    return _complete(known, around, weights, record, ends)


def _is_fraction(mean: np.ndarray | None) -> bool:
    return mean is not None and 0 < mean.max() < 1


def _require_name_for_each(classes: list[str] | None, ends: Ends, sidecar: Path) -> None:
    if classes and ends.outputs not in (None, len(classes)):
        raise InputError(f"{sidecar} has {len(classes)} class names for {ends.outputs} outputs")


def _complete(
    known: Account, around: Surroundings, weights: Path, record: Provenance, ends: Ends
) -> Meaning:
    """Fill the gaps from Caffe's conventions, unless there is a sign that they do not apply."""
    mean, scale, size = known.mean, known.scale, known.size
    deploy = around.net
    has_sidecar = deploy is not None and sidecar_of(deploy).exists()
    is_usual = min(ends.crop) > 200 and max(ends.crop) <= 256  # trained on crops of 256
    lost_sidecar = not has_sidecar and not is_usual and deploy and was_generated(deploy)
    mean_size = None if mean is None else (mean.shape[0], mean.shape[1])
    was_cut_from_larger = ends.crop in (record.crop, around.testing.crop) and mean_size != ends.crop
    if size is None:
        if mean_size not in (None, (1, 1), ends.crop):
            size = mean_size
        elif around.loose_mean is not None and min(around.loose_mean.shape[:2]) > 1:
            size = around.loose_mean.shape[0], around.loose_mean.shape[1]
        elif is_usual or has_sidecar:
            size = (256, 256)
            if around.training_net:
                log.info(f"{around.train_val} gives no size, so images are resized to 256 x 256")
        elif not (lost_sidecar or was_cut_from_larger):
            size = ends.crop
    if scale is None and not (lost_sidecar or around.has_rival_nets):
        scale = 1.0
    if mean is None or scale is None or size is None:
        missing = [key for key, v in dict(mean=mean, scale=scale, size=size).items() if v is None]
        raise InputError(_ask_for(missing, around, weights, record))
    _require_fit(mean, scale, size, ends)
    has_names = ends.outputs is not None and len(known.classes or ()) <= ends.outputs
    return Meaning(
        mean, scale, size, known.classes if has_names else None, RESIZES.get(known.resize or "")
    )


def _ask_for(missing: list[str], around: Surroundings, weights: Path, record: Provenance) -> str:
    hints = {
        "mean": "the mean file or its B,G,R values (104.93,113.25,116.21 for Places205), or 0 "
        "for none",
        "scale": "the factor that training applied after the mean, or 1 for none",
        "size": "the side of the images that the training crops were cut from",
    }
    deploy = around.net
    stored = read_preprocessing(deploy) if deploy else None
    if lost := around.testing.mean_file or record.mean_file or (stored and stored.mean):
        hints["mean"] = f"the mean file {lost}, which is not where it was"
    flags = some([_FLAGS[key] for key in missing])
    absent = ""
    if deploy and not stored:
        absent = f", nor does {deploy}, and there is no {sidecar_of(deploy).name} beside it"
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
