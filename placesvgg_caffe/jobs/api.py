"""What Python programs call: a trained model together with its scoring, and the jobs on it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from ..data.classes import numbers_of
from ..data.given_images import Image, Images, as_list, pixels_of
from ..data.groups import read_groups
from ..data.sources import open_source
from ..data.views import Size
from ..engines import open_engine
from ..engines.options import Compute, Gpus
from ..model.meaning import Stated
from ..runtime.errors import InputError
from . import evaluate as evaluation
from . import saving
from .heatmaps import Explainer
from .opening import held_out_by, locate, open_model
from .predict import Guess, best_guesses
from .scoring import Scoring, Sweep

if TYPE_CHECKING:
    from ..engines.torch.classifier import Classifier

PathName = str | PathLike[str]


@contextmanager
def _naming_keywords() -> Iterator[None]:
    """Where a message advises a flag."""
    try:
        yield
    except InputError as error:
        message = str(error).replace("--overwrite", "overwrite=True")
        raise InputError(message.replace("--skip-bad", "skip_bad=True")) from None


class Model:
    """Use `load_model` to make one. Images are paths, PIL images, or arrays in BGR order."""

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
        items, step = as_list(images), self._scoring.batch_size(how)
        parts = (items[start : start + step] for start in range(0, len(items), step))
        batches = ((list(map(self._fitted, part)), None) for part in parts)
        return (values for values, _ in self._scoring.values(batches, blob, how))

    def _fitted(self, image: Image) -> np.ndarray:
        return self._scoring.fit(pixels_of(image, self.channels))

    def module(self) -> "Classifier":
        """A trainable `torch.nn.Module` with its own copy of the weights, in evaluation mode. It
        takes N x 3 x H x W RGB from 0 to 1, and gives class scores before the softmax."""
        return saving.as_module(self._model)

    def save(
        self,
        folder: PathName,
        module: object = None,
        *,
        classes: Iterable[str] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write a model folder: of this model, or with the weights that its `module` has now."""
        names = None if classes is None else [str(name) for name in classes]
        with _naming_keywords():
            saving.save(self._model, Path(folder), module, names, overwrite)

    def close(self) -> None:
        """End any pycaffe process and free the engine's copy of the weights."""
        self._scoring.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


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


@contextmanager
def _scoring_of(model: Model | PathName) -> Iterator[Scoring]:
    if isinstance(model, Model):
        yield model._scoring
    else:
        with load_model(model) as opened:
            yield opened._scoring


def evaluate(
    model: Model | PathName,
    data: PathName,
    *,
    split: Literal["train", "val"] | None = None,
    root: PathName | None = None,
    groups: PathName | None = None,
    views: int = 10,
) -> dict[str, Any]:
    """The figures of `placesvgg evaluate`, as in its JSON."""
    if split not in (None, "train", "val"):
        raise InputError(f"split must be 'train' or 'val', not {split!r}")
    with _scoring_of(model) as scoring:
        trained = scoring.model
        held_out = partial(held_out_by, trained)
        source = open_source(Path(data), Path(root) if root else None, split, held_out)
        summed = read_groups(Path(groups), trained.classes, trained.class_count) if groups else None
        return evaluation.evaluate(scoring, source, Sweep(views), groups=summed).summary


def transfer(
    model: Model | PathName,
    data: PathName,
    out: PathName | None = None,
    *,
    blob: str | None = None,
    svm_c: float | None = None,
    views: int = 10,
    skip_bad: bool = False,
    cache: bool = True,
    overwrite: bool = False,
) -> dict[str, Any]:
    """The figures of `placesvgg transfer`, as in its JSON. `out` gets the classifier."""
    from . import transfer as job

    if svm_c is not None and not svm_c > 0:
        raise InputError(f"svm_c must be above 0, not {svm_c!r}")
    images, folder = job.open_transfer_set(Path(data)), Path(out) if out else None
    wanted = job.Transfer(Sweep(views), blob, svm_c, folder, overwrite, skip_bad, cache)
    with _scoring_of(model) as scoring, _naming_keywords():
        return job.transfer(scoring, images, wanted)


def heatmap(
    model: Model | PathName, image: Image, label: int | str | None = None, *, views: int = 10
) -> np.ndarray:
    """Where an image shows a class, by default its most probable one: H x W, from 0 to 1."""
    with _scoring_of(model) as scoring:
        opened = Model(scoring)
        scoring.model.require_classifier()
        pixels = pixels_of(image, opened.channels)
        if label is None:
            label = opened.predict(pixels, 1, views)[0][0].label
        if isinstance(label, str):
            (label,) = numbers_of([label], opened.classes or [], "the label")
        if not 0 <= label < opened.class_count:
            raise InputError(f"the label {label} is outside [0, {opened.class_count})")
        return Explainer(scoring, Sweep(views)).heat(pixels, label, pixels.shape[:2])
