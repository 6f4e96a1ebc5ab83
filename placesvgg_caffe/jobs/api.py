"""The `Model` that Python programs hold: a trained model together with its scoring."""

from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from ..data.images import read_image
from ..data.views import Size
from ..engines import open_engine
from ..engines.options import Compute, Gpus
from ..model.meaning import Stated
from ..runtime.errors import InputError
from .opening import locate, open_model
from .predict import Guess, best_guesses
from .scoring import Scoring, Sweep

PathName = str | PathLike[str]
Image = PathName | np.ndarray
Images = Image | Iterable[Image]


class Model:
    """Use `load_model` to make one. Images are paths, or H x W x C arrays in BGR order."""

    def __init__(self, scoring: Scoring) -> None:
        self._scoring, self._model = scoring, scoring.model
        preparation = self._model.preparation
        self.classes, self.weights = self._model.classes, self._model.weights
        self.mean, self.scale = preparation.mean, preparation.scale
        self.size, self.crop = preparation.size, preparation.crop
        self.channels, self.class_count = preparation.channels, self._model.class_count

    def probabilities(self, images: Images, views: int = 10) -> np.ndarray:
        """N x classes, averaged over the views."""
        self._model.require_classifier()
        batches = self._values(images, self._model.scores.blob, Sweep(views))
        return np.concatenate([self._model.as_probabilities(values).mean(1) for values in batches])

    def predict(self, images: Images, top: int = 5, views: int = 10) -> list[list[Guess]]:
        """The most probable classes of each image, best first."""
        return [
            best_guesses(self._model.name_of, row, top) for row in self.probabilities(images, views)
        ]

    def features(self, images: Images, blob: str | None = None, views: int = 10) -> np.ndarray:
        """N x D values of a blob (fc6), after any in-place ReLU, averaged over the views."""
        batches = self._values(images, blob or self._model.feature_blob, Sweep(views))
        return np.concatenate([values.mean(1) for values in batches])

    def _values(self, images: Images, blob: str, how: Sweep) -> Iterator[np.ndarray]:
        items, step = _as_list(images), self._scoring.batch_size(how)
        parts = (items[start : start + step] for start in range(0, len(items), step))
        batches = ((list(map(self._fitted, part)), None) for part in parts)
        return (values for values, _ in self._scoring.values(batches, blob, how))

    def _fitted(self, image: Image) -> np.ndarray:
        if isinstance(image, str | PathLike):
            image = read_image(Path(image), self._model.preparation.channels)
        _require_pixels(image)
        return self._scoring.fit(image)

    def close(self) -> None:
        """End any pycaffe process and free the engine's copy of the weights."""
        self._scoring.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _as_list(images: Images) -> list[Image]:
    if isinstance(images, str | PathLike) or (isinstance(images, np.ndarray) and images.ndim < 4):
        return [images]
    if items := list(images):
        return items
    raise InputError("no images were given")


def _require_pixels(image: object) -> None:
    # Other libraries hand floats over as 0 to 1, or already normalised.
    if isinstance(image, np.ndarray) and image.dtype.kind == "f" and image.size:
        low, high = float(image.min()), float(image.max())
        if not (low > -1 and high < 256) or 0 < high < 2:
            raise InputError(
                f"an image has values from {low:.3g} to {high:.3g}, but pixels of 0 to 255 in BGR "
                "order are needed. The model applies its mean and scale itself"
            )
    if not isinstance(image, np.ndarray) or image.dtype not in (np.uint8, np.float32):
        raise InputError("an image must be a path, or an H x W x C array of 0 to 255 in BGR order")


def _gpus(gpu: object) -> Gpus:
    if gpu is None:
        return None
    if gpu == "none":
        return ()
    if isinstance(gpu, int | np.integer) and gpu >= 0:
        return (int(gpu),)
    raise InputError(f"gpu must be a GPU's number, or 'none' for the CPU, not {gpu!r}")


def _size(size: object) -> Size | None:
    sides: tuple[Any, ...] = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if size is None:
        return None
    if len(sides) != 2 or not all(isinstance(side, Integral) for side in sides):
        raise InputError(f"size must be a number of pixels, or a height and a width, not {size!r}")
    return int(sides[0]), int(sides[1])


def _labels(labels: PathName | Iterable[str] | None) -> Path | list[str] | None:
    if labels is None or isinstance(labels, str | PathLike):
        return Path(labels) if labels else None
    return [str(name) for name in labels]


def load_model(
    deploy: PathName,
    weights: PathName | None = None,
    *,
    mean: PathName | Sequence[float] | np.ndarray | None = None,
    scale: float | None = None,
    size: int | tuple[int, int] | None = None,
    labels: PathName | Iterable[str] | None = None,
    engine: str = "torch",
    precision: str = "fp32",
    gpu: int | Literal["none"] | None = None,
) -> Model:
    """Open a model folder, a name on Hugging Face, a caffemodel, or a prototxt with its `weights`.

    `mean`, `scale`, `size` and `labels` override what its files record.
    """
    if not isinstance(scale, Real | None):
        raise InputError(f"scale must be a number, not {scale!r}")
    opened = open_engine(Compute(engine, precision, _gpus(gpu)))
    stated = Stated(mean, scale, _size(size), _labels(labels))
    files = locate(Path(deploy), Path(weights) if weights else None)
    return Model(Scoring(open_model(files, stated, opened.observe), opened))
