"""A Caffe database as a PyTorch data set."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from ...data.records import Records


class LmdbDataset(Dataset[tuple[Any, int]]):
    """Each item is an image, as C x H x W RGB floats from 0 to 1, and its label. `transform` is
    applied to the image."""

    def __init__(
        self, path: str | PathLike[str], transform: Callable[[torch.Tensor], Any] | None = None
    ) -> None:
        self.path, self.transform = Path(path).absolute(), transform
        self._records: Records | None = Records(self.path)
        self.classes, self._count = self._records.classes, len(self._records)
        # One grey JPEG among colour ones must not come out in another shape.
        first = (self._records.load(index, None)[0] for index in range(min(8, self._count)))
        channels = max(image.shape[2] for image in first)
        self._channels = channels if channels in (1, 3) else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_records": None}  # a worker opens the database for itself

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple[Any, int]:
        if self._records is None:
            self._records = Records(self.path)
        image, label = self._records.load(range(self._count)[index], self._channels)
        rgb = image[..., ::-1] if image.shape[2] == 3 else image
        tensor = torch.from_numpy(np.array(rgb.transpose(2, 0, 1), np.float32, order="C")) / 255
        return (self.transform(tensor) if self.transform else tensor), label
