"""A Data or ImageData layer. Batch number n is a function of n and the seed alone, so any
process can make any batch, and a resumed run needs no saved position."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from ..formats.graph import data_param
from ..formats.mean import from_values, read_mean
from ..formats.schema import Message, choice
from ..formats.shapes import Shape, show
from ..runtime.errors import InputError
from .crops import CropSampler
from .images import resize
from .lists import read_list
from .records import Records
from .sources import Source
from .views import View, cut


@dataclass(frozen=True)
class Batch:
    pixels: np.ndarray  # N x H x W x C, as stored: the mean and the scale are applied on the device
    labels: np.ndarray
    mean: np.ndarray  # 1 x 1 x 1 x C, or a crop of the mean image for each sample


def open_layer_source(spec: Message, base: Path) -> Source:
    param = data_param(spec)
    if not param.source:
        raise InputError("source is missing")
    if spec.type == "ImageData":
        return read_list(base / param.source, base / param.root_folder).present()
    if choice(param, "backend") != "LMDB":
        raise InputError("it needs 'backend: LMDB'. Caffe's default, LevelDB, is not supported")
    return Records(base / param.source)


class Feed:
    def __init__(self, spec: Message, base: Path, training: bool) -> None:
        self.spec, self.source = spec, open_layer_source(spec, base)
        param, transform = data_param(spec), spec.transform_param
        self.batch_size: int = param.batch_size
        self.scale: float = transform.scale
        self.shuffles: bool = param.shuffle
        self._sampler = CropSampler(transform, training)
        self._resize_to, self._channels = None, None
        if spec.type == "ImageData":
            self._channels = 3 if param.is_color else 1
            if bool(param.new_height) != bool(param.new_width):
                raise InputError("give both new_height and new_width, or neither")
            self._resize_to = (param.new_height, param.new_width) if param.new_height else None
        elif transform.force_color or param.force_encoded_color or transform.force_gray:
            self._channels = 1 if transform.force_gray else 3
        self.forces_channels = self._channels is not None
        first = self._load(0)[0]
        if not self.forces_channels:
            # One grey JPEG at the head of a colour database must not make the net grey.
            self._channels = max(self._load(i)[0].shape[2] for i in range(min(8, len(self.source))))
            self._channels = self._channels if self._channels in (1, 3) else None
            first = self._load(0)[0]
        self.image_shape, self._dtype = first.shape, first.dtype
        self._sampler.sizes(first.shape[:2])
        self._size = (transform.crop_size,) * 2 if transform.crop_size else first.shape[:2]
        self.mean = self._read_mean(base)
        self._order = lru_cache(2)(self._draw_order)

    @property
    def shape(self) -> Shape:
        return (self.image_shape[2], *self._size)

    def common_size(self) -> tuple[int, int] | None:
        """The height and width of the images that crops are cut from, unless they vary."""
        sizes = {self._load(index)[0].shape[:2] for index in range(min(8, len(self.source)))}
        return sizes.pop() if len(sizes) == 1 else None

    def _load(self, index: int) -> tuple[np.ndarray, int]:
        image, label = self.source.load(index, self._channels)
        return resize(image, self._resize_to) if self._resize_to else image, label

    def _read_mean(self, base: Path) -> np.ndarray:
        transform = self.spec.transform_param
        if not transform.mean_file:
            if len(transform.mean_value) not in (0, 1, self.shape[0]):
                raise InputError(f"give one mean_value or {self.shape[0]}, one per channel")
            return from_values(transform.mean_value or [0])
        if transform.mean_value:
            raise InputError("give mean_file or mean_value, not both")
        mean = read_mean(base / transform.mean_file)
        if mean.shape not in (self.image_shape, (1, 1, self.shape[0])):
            raise InputError(
                f"the mean {transform.mean_file} is {show(mean.shape)}, but the images in "
                f"{self.source.origin} are {show(self.image_shape)}"
            )
        return mean

    def _draw_order(self, seed: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, 1, epoch]).permutation(len(self.source))

    def positions(self, number: int, seed: int) -> list[int]:
        """The records of a batch. Reading wraps round in mid-batch."""
        skip = data_param(self.spec).rand_skip
        start = number * self.batch_size + (seed % skip if skip else 0)
        places = (divmod(start + i, len(self.source)) for i in range(self.batch_size))
        # The fork's Data layer reads its first epoch in order; ImageData shuffles from the start.
        ordered_epochs = int(self.spec.type == "Data")
        return [
            int(self._order(seed, epoch)[place])
            if self.shuffles and epoch >= ordered_epochs
            else place
            for epoch, place in places
        ]

    def batch(self, number: int, seed: int) -> Batch:
        transform = self.spec.transform_param
        draws = np.random.default_rng([seed, 0, number]).random((self.batch_size, 4)).tolist()
        pixels = np.empty((self.batch_size, *self._size, self.shape[0]), self._dtype)
        labels = np.empty(self.batch_size, np.int64)
        may_vary = transform.crop_size and self.mean.shape[:2] == (1, 1)
        mirror, views = transform.mirror, []
        for slot, (position, draw) in enumerate(zip(self.positions(number, seed), draws)):
            image, labels[slot] = self._load(position)
            fits = image.shape[2] == self.shape[0] if may_vary else image.shape == self.image_shape
            if not fits or image.dtype != self._dtype:
                raise InputError(
                    f"{self.source.name(position)} in {self.source.origin} is {show(image.shape)}, "
                    f"but the first image is {show(self.image_shape)}"
                )
            top, left, height, width = self._sampler.region(image.shape[:2], draw)
            crop = resize(image[top : top + height, left : left + width], self._size)
            mirrored = mirror and draw[3] < 0.5
            if mirrored:
                cv2.flip(crop, 1, pixels[slot])
            else:
                pixels[slot] = crop
            views.append(View(top, left, mirrored))
        if self.mean.shape[:2] == (1, 1):
            return Batch(pixels, labels, self.mean[None])
        if transform.multi_scale:  # the fork then reads the mean's top-left corner
            views = [View(0, 0, view.mirrored) for view in views]
        return Batch(pixels, labels, cut(self.mean[None], views, self._size))
