"""From pixels to a net's input. The values may be NumPy's or PyTorch's, on any device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .fitting import Resize
from .views import Size, View, cut, standard_views


def normalise(values: Any, mean: Any, scale: float) -> Any:
    """In place, on float32 values whose last axes are H x W x C."""
    values -= mean
    if scale != 1:
        values *= scale
    return values


def along_rows(mean: np.ndarray, width: int, channels: int) -> np.ndarray:
    """A mean that spans whole rows, because a loop over three channels does not vectorise."""
    return np.broadcast_to(mean, (len(mean), width, channels)).astype(np.float32, order="C")


@dataclass(frozen=True)
class Preparation:
    """What a model does to an image before its net sees it."""

    mean: np.ndarray  # H x W x C: per channel, or of `size`, or of `crop`
    scale: float
    size: Size  # that images are resized to
    crop: Size
    channels: int
    resize: Resize | None = None

    @property
    def cuts_first(self) -> bool:
        """A mean of the crop's size applies after cutting, so the crops have nothing in common."""
        return self.mean.shape[:2] not in ((1, 1), self.size)

    def for_crops(self) -> "Preparation":
        """For what sees only crops, and so gets the centre of a larger mean."""
        mean = self.mean
        if mean.shape[:2] not in ((1, 1), self.crop):
            mean = cut(mean[None], standard_views(self.size, self.crop, 1), self.crop)[0]
        return replace(self, mean=mean, size=self.crop)

    def mean_rows(self) -> np.ndarray:
        _, width = self.crop if self.cuts_first else self.size
        return along_rows(self.mean, width, self.channels)

    def centred(
        self, values: Any, views: Sequence[View], mean_rows: Any, library: Any = np
    ) -> tuple[Any, Sequence[View]]:
        """Normalise N x H x W x C floats in place. Returns them with the views still to be cut."""
        if self.cuts_first:
            values, views = cut(values, views, self.crop, library), [View(0, 0)]
        return normalise(values, mean_rows, self.scale), views
