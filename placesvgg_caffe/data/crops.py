"""Where a data layer cuts: Caffe's random crop, and the fork's corner and multi-scale crops."""

import numpy as np

from ..formats.schema import Message
from ..runtime.errors import InputError
from .views import Size

_DEFAULT_RATIOS = (1.0, 0.875, 0.75, 0.66)
# Positions in quarters of the spare height and width.
_CORNERS_AND_CENTRE = [(0, 0), (0, 4), (4, 0), (4, 4), (2, 2)]
_EDGES_AND_QUARTERS = [(0, 2), (4, 2), (2, 0), (2, 4), (1, 1), (1, 3), (3, 1), (3, 3)]

Region = tuple[int, int, int, int, bool]  # top, left, height, width, and whether it is mirrored


class CropSampler:
    def __init__(self, transform: Message, training: bool) -> None:
        self._transform, self._training = transform, training
        self._crop: int = transform.crop_size
        self._spots = list(_CORNERS_AND_CENTRE)
        if transform.more_fix_crop:
            self._spots += _EDGES_AND_QUARTERS
        self._sizes: dict[Size, list[Size]] = {}

    def sizes(self, image: Size) -> list[Size]:
        """The heights and widths that may be cut from an image of this size."""
        if image not in self._sizes:
            self._sizes[image] = self._list_sizes(image)
        return self._sizes[image]

    def _list_sizes(self, image: Size) -> list[Size]:
        crop, transform = self._crop, self._transform
        if crop > min(image):
            raise InputError(f"crop_size {crop} is larger than the {image[0]} x {image[1]} images")
        if not (crop and self._training and transform.multi_scale):
            return [(crop, crop) if crop else image]
        # The fork multiplies in float32 and truncates.
        ratios = transform.scale_ratios or _DEFAULT_RATIOS
        sides = [int(np.float32(min(image)) * np.float32(ratio)) for ratio in ratios]
        sides = [crop if abs(side - crop) < 3 else side for side in sides]
        if min(sides) < 1 or max(sides) > min(image) or transform.max_distort < 0:
            raise InputError("scale_ratios must lie in (0, 1], and max_distort cannot be negative")
        return [
            (height, width)
            for i, height in enumerate(sides)
            for j, width in enumerate(sides)
            if abs(i - j) <= transform.max_distort
        ]

    def region(self, image: Size, draws: list[float]) -> Region:
        """The region that four uniform numbers in [0, 1) select."""
        sizes = self.sizes(image)
        height, width = sizes[int(draws[0] * len(sizes))]
        down, across = image[0] - height, image[1] - width
        if not self._training:
            top, left = down // 2, across // 2
        elif self._transform.fix_crop:
            row, column = self._spots[int(draws[1] * len(self._spots))]
            top, left = down // 4 * row, across // 4 * column
        else:
            top, left = int(draws[1] * (down + 1)), int(draws[2] * (across + 1))
        return top, left, height, width, self._transform.mirror and draws[3] < 0.5
