"""What a checkpoint's config.json says about its images and classes."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...data import imagenet
from ...data.fitting import FILTERS, Resize
from ...data.label_files import read_classes
from ...data.views import Size
from ...runtime.errors import InputError
from ...runtime.files import read_json

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Config:
    """The defaults are those of torchvision's ImageNet models."""

    architecture: str | None
    mean: np.ndarray  # R, G, B, of pixels from 0 to 255
    deviation: np.ndarray
    crop: Size
    crop_fraction: float
    resize: Resize
    names: list[str] | None

    @property
    def size(self) -> Size:
        return int(self.crop[0] / self.crop_fraction), int(self.crop[1] / self.crop_fraction)

    def classes(self, outputs: int, labels: Path | None) -> list[str] | None:
        names = read_classes(labels, outputs) if labels else self.names
        if names and len(names) != outputs:
            raise InputError(f"{len(names)} class names were given for {outputs} outputs")
        if not names and outputs == imagenet.COUNT:
            log.info("Its 1,000 classes are taken to be ImageNet's; --labels names others")
            return list(imagenet.synsets())
        return names


def read_config(path: Path) -> Config:
    stored = read_json(path) if path.exists() else {}
    try:
        return _config(stored, stored.get("pretrained_cfg", stored))
    except (TypeError, ValueError, AttributeError):
        raise InputError(
            f"{path}: mean, std, input_size, crop_pct or label_names is not as timm writes it"
        ) from None


def _config(stored: dict[str, Any], images: dict[str, Any]) -> Config:
    *_, height, width = map(int, images.get("input_size", (3, 224, 224)))
    interpolation, names = images.get("interpolation"), stored.get("label_names")
    config = Config(
        architecture=stored.get("architecture"),
        mean=255 * np.array(images.get("mean", (0.485, 0.456, 0.406)), float).ravel(),
        deviation=255 * np.array(images.get("std", (0.229, 0.224, 0.225)), float).ravel(),
        crop=(height, width),
        crop_fraction=float(images.get("crop_pct") or 0.875),
        resize=Resize(
            interpolation if interpolation in FILTERS else "bilinear",
            keeps_aspect=images.get("crop_mode") != "squash",
        ),
        names=[str(name) for name in names] if names else None,
    )
    if not (0 < config.crop_fraction <= 1 and config.deviation.min() > 0):
        raise ValueError
    return config
