"""A Data or ImageData layer. Batch number n is a function of n and the seed alone, so any
process can make any batch, and a resumed run needs no saved position."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from ..formats.database import is_lmdb
from ..formats.mean import from_values, read_mean
from ..formats.schema import Message, choice
from ..net.layers import type_of
from ..net.layers.record import LayerType
from ..net.shapes import Shape, show
from ..runtime.errors import InputError
from .crops import CropSampler, Region
from .images import resize
from .lists import read_list
from .records import Records
from .sources import Source
from .views import Size


@dataclass(frozen=True)
class Batch:
    """Pixels as they are stored. The mean and the scale are applied on the device."""

    pixels: np.ndarray  # N x H x W x C
    labels: np.ndarray
    regions: np.ndarray  # for each image, its crop's top, left, height, width and mirroring
    is_cut: bool  # whether the pixels are the crops already, or the whole images


def _open_source(kind: LayerType, settings: Message, base: Path) -> Source:
    if not settings.source:
        raise InputError("source is missing")
    if kind.source == "list":
        return read_list(base / settings.source, base / settings.root_folder).present()
    return Records(base / settings.source)


class Feed:
    def __init__(self, spec: Message, base: Path, training: bool) -> None:
        kind = type_of(spec)
        param, transform = kind.settings_of(spec), spec.transform_param
        self.spec, self.source = spec, _open_source(kind, param, base)
        self.batch_size: int = param.batch_size
        self.scale: float = transform.scale
        self._shuffles, self._most_skipped = param.shuffle, param.rand_skip
        # The fork's Data layer reads its first epoch in order.
        self.shuffles_at_once: bool = param.shuffle and kind.source == "list"
        self._sampler = CropSampler(transform, training)
        self._resize_to, self._channels = None, None
        if kind.source == "list":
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
        side = transform.crop_size
        self.crop: Size = (side, side) if side else (first.shape[0], first.shape[1])
        self.mean = self._read_mean(base)
        self._order = lru_cache(2)(self._draw_order)

    @property
    def shape(self) -> Shape:
        return (self.image_shape[2], *self.crop)

    def backend_problem(self) -> str | None:
        """A database is read as what it is, whatever the layer says."""
        if not isinstance(self.source, Records):
            return None
        found = "LMDB" if is_lmdb(self.source.origin) else "LEVELDB"
        if choice(self.spec.data_param, "backend") == found:
            return None
        return f"Caffe aborts on {self.source.origin} unless the layer says 'backend: {found}'"

    def common_size(self) -> tuple[int, int] | None:
        """The height and width of the images that crops are cut from, unless they vary."""
        sizes = {self._load(index)[0].shape[:2] for index in range(min(8, len(self.source)))}
        return sizes.pop() if len(sizes) == 1 else None

    def _load(self, index: int) -> tuple[np.ndarray, int]:
        return next(self._load_many([index]))

    def _load_many(self, indices: list[int]) -> Iterator[tuple[np.ndarray, int]]:
        for image, label in self.source.load_many(indices, self._channels):
            yield resize(image, self._resize_to) if self._resize_to else image, label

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
        skip = self._most_skipped
        start = number * self.batch_size + (seed % skip if skip else 0)
        places = (divmod(start + i, len(self.source)) for i in range(self.batch_size))
        return [self._record_at(place, epoch, seed) for epoch, place in places]

    def _record_at(self, place: int, epoch: int, seed: int) -> int:
        is_shuffled = self.shuffles_at_once or (self._shuffles and epoch > 0)
        return int(self._order(seed, epoch)[place]) if is_shuffled else place

    def _samples(self, number: int, seed: int) -> Iterator[tuple[np.ndarray, int, Region]]:
        """Each image of a batch, with its label and the region that is to be cut from it."""
        transform = self.spec.transform_param
        draws = np.random.default_rng([seed, 0, number]).random((self.batch_size, 4)).tolist()
        may_vary = transform.crop_size and self.mean.shape[:2] == (1, 1)
        positions = self.positions(number, seed)
        for position, (image, label), draw in zip(positions, self._load_many(positions), draws):
            fits = image.shape[2] == self.shape[0] if may_vary else image.shape == self.image_shape
            if not fits or image.dtype != self._dtype:
                raise InputError(
                    f"{self.source.name(position)} in {self.source.origin} is {show(image.shape)}, "
                    f"but the first image is {show(self.image_shape)}"
                )
            yield image, label, self._sampler.region(image.shape[:2], draw)

    def batch(self, number: int, seed: int, whole: bool = False) -> Batch:
        """`whole` leaves the cutting to a GPU, provided that the images are of one size."""
        samples: Iterable[tuple[np.ndarray, int, Region]] = self._samples(number, seed)
        if whole:
            samples = list(samples)
            images, labels, regions = zip(*samples)
            if len({image.shape for image in images}) == 1:
                return Batch(np.stack(images), np.array(labels), np.array(regions), is_cut=False)
        return self._cut(samples)

    def _cut(self, samples: Iterable[tuple[np.ndarray, int, Region]]) -> Batch:
        pixels = np.empty((self.batch_size, *self.crop, self.shape[0]), self._dtype)
        labels, regions = [], []
        for slot, (image, label, region) in zip(pixels, samples):
            top, left, height, width, mirrored = region
            crop = resize(image[top : top + height, left : left + width], self.crop)
            if mirrored:
                cv2.flip(crop, 1, slot)
            else:
                slot[...] = crop
            labels.append(label)
            regions.append(region)
        return Batch(pixels, np.array(labels), np.array(regions), is_cut=True)
