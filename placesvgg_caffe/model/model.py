"""A deploy net with its weights and preprocessing, ready to score images on either engine."""

from collections.abc import Iterable, Sequence
from math import prod
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np

from ..data.classes import read_classes
from ..data.images import read_image, resize
from ..data.views import Size, View, cut, standard_views
from ..formats.graph import Graph, build_graph
from ..formats.mean import from_values, parse_mean, read_mean
from ..formats.prototxt import read_net
from ..formats.shapes import show
from ..formats.solverstate import classes_beside
from ..formats.weights import load_complete
from ..options import Compute
from ..runtime.errors import InputError
from .preprocessing import read_preprocessing, sidecar_of

PathName = str | PathLike[str]
Image = PathName | np.ndarray
SIZE_LIMIT = 4096


class Scorer(Protocol):
    """The seam between the engines. It takes whole images so that crops can share work."""

    description: str

    def __call__(self, images: np.ndarray, views: Sequence[View]) -> np.ndarray:
        """N x H x W x C centred images to N x views x D values of one blob."""

    def close(self) -> None: ...


class Guess(NamedTuple):
    name: str
    label: int
    probability: float


class Model:
    """Use `load_model` to make one."""

    def __init__(
        self,
        deploy: Path,
        weights: Path,
        mean: PathName | Sequence[float] | None = None,
        scale: float | None = None,
        size: int | None = None,
        labels: Path | None = None,
        compute: Compute = Compute(),
    ) -> None:
        self.graph = _deploy_graph(deploy)
        self.weights_path, self.compute = weights, compute
        _, self.channels, height, width = self.graph.sources[0].outputs[0]
        self.crop: Size = (height, width)
        self.output = next(layer.tops[0] for layer in reversed(self.graph.layers) if layer.tops)
        self.class_count = prod(self.graph.shapes[self.output][1:])
        self.weights = load_complete(self.graph, weights).copied
        stored = read_preprocessing(deploy)
        if isinstance(mean, str | PathLike):
            self.mean = parse_mean(str(mean))
        elif mean is not None:
            self.mean = from_values(mean)
        elif stored and isinstance(stored.mean, str):
            self.mean = read_mean(deploy.parent / stored.mean)
        elif stored:
            self.mean = from_values(list(map(float, stored.mean)))
        else:
            raise InputError(
                f"--mean is needed: a deploy file does not say what was subtracted in training, "
                f"and there is no {sidecar_of(deploy).name} beside it. Give the mean file or its "
                "B,G,R values (104.93,113.25,116.21 for Places205), or 0 for none"
            )
        self.scale = scale if scale is not None else stored.scale if stored else 1.0
        self.size = self._choose_size(size or (stored.size if stored else None))
        self.classes = list(stored.classes) if stored and stored.classes else None
        if labels or (not self.classes and classes_beside(weights).exists()):
            self.classes = read_classes(labels or classes_beside(weights))
        if labels and self.classes and len(self.classes) > self.class_count:
            raise InputError(
                f"{labels} has {len(self.classes)} names for {self.class_count} outputs"
            )
        self.slot = 0  # which of this machine's GPUs, in a job of several processes
        self._scorers: dict[str, Scorer] = {}

    def _choose_size(self, side: int | None) -> Size:
        mean_size = (self.mean.shape[0], self.mean.shape[1])
        if side:
            size = (side, side)
        elif mean_size not in ((1, 1), self.crop):
            size = mean_size
        else:  # nets that take 224 or 227 pixels are trained on crops of 256
            size = (256, 256) if min(self.crop) > 200 and max(self.crop) <= 256 else self.crop
        if size[0] < self.crop[0] or size[1] < self.crop[1] or max(size) > SIZE_LIMIT:
            raise InputError(
                f"images of {show(size)} (from --size or the mean) must be no smaller than the "
                f"net's {show(self.crop)} input and no larger than {SIZE_LIMIT}"
            )
        channels_fit = self.mean.shape[2] in (1, self.channels)
        if mean_size not in ((1, 1), size, self.crop) or not channels_fit:
            raise InputError(
                f"the mean is {show(self.mean.shape)}. It must be per channel, or fit the images "
                f"({show(size)}) or the crops ({show(self.crop)}) with {self.channels} channels"
            )
        if not (np.isfinite(self.scale) and self.scale):
            raise InputError(f"the scale cannot be {self.scale}")
        return size

    def name_of(self, label: int) -> str:
        names = self.classes or []
        return names[label] if label < len(names) else f"class {label}"

    def scorer(self, blob: str) -> Scorer:
        if blob not in self._scorers:
            self.graph.up_to(blob)
            gpus = self.compute.gpu_numbers()
            if self.compute.engine == "caffe":
                from ..pycaffe.scorer import CaffeScorer

                gpu = gpus[self.slot % len(gpus)] if gpus else None
                self._scorers[blob] = CaffeScorer(self.graph, self.weights_path, blob, gpu)
            else:
                from ..engine.device import choose_device, choose_dtype
                from ..engine.scorer import TorchScorer

                device = choose_device(gpus, self.slot)
                dtype = choose_dtype(self.compute.precision or "fp32", device)
                self._scorers[blob] = TorchScorer(self.graph, self.weights, blob, device, dtype)
        return self._scorers[blob]

    def batch_size(self, views: int) -> int:
        """Enough images to keep the fully connected layers busy."""
        return max(1, min(128, 80 * 224**2 // (max(views, 2) * prod(self.crop))))

    def fit(self, image: Image) -> np.ndarray:
        """An image at the size that views are cut from."""
        if isinstance(image, str | PathLike):
            image = read_image(Path(image), self.channels)
        elif not isinstance(image, np.ndarray) or image.dtype not in (np.uint8, np.float32):
            raise InputError(
                "an image must be a path, or an H x W x C array of 0 to 255 in BGR order"
            )
        if np.atleast_3d(image).shape[2:] != (self.channels,):
            raise InputError(
                f"the net takes {self.channels} channels, not a {show(image.shape)} image"
            )
        return resize(np.atleast_3d(image), self.size)

    def centred(self, images: np.ndarray, count: int) -> tuple[np.ndarray, list[View]]:
        """Fitted images as a scorer takes them, with the views to take of each."""
        if count not in (1, 10):
            raise InputError("views must be 1 or 10")
        views = standard_views(self.size, self.crop, count)
        if self.mean.shape[:2] not in ((1, 1), self.size):
            # A mean of the crop's size applies after cutting, so the crops have nothing in common.
            images, views = cut(images, views, self.crop), [View(0, 0)]
        values = images.astype(np.float32)
        values -= np.broadcast_to(self.mean, values.shape[1:]).copy()
        values *= np.float32(self.scale)
        return values, views

    def values(self, images: np.ndarray, blob: str, views: int) -> np.ndarray:
        """N x views x D values of a blob, for fitted images."""
        values = self.scorer(blob)(*self.centred(images, views)).reshape(len(images), views, -1)
        if not np.isfinite(values).all():
            raise InputError(f"{blob} came out NaN or infinite. Check the weights and the scale")
        return values

    def as_probabilities(self, values: np.ndarray) -> np.ndarray:
        """The output blob's values, through a softmax if the net ends without one."""
        if self.ends_in_softmax:
            return values
        powers = np.exp(values - values.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    @property
    def ends_in_softmax(self) -> bool:
        return self.graph.up_to(self.output).layers[-1].type == "Softmax"

    @property
    def feature_blob(self) -> str:
        """fc6, as in the paper. A net without one gives what its last learned layer reads."""
        return "fc6" if "fc6" in self.graph.shapes else self.graph.learned[-1].bottoms[0]

    def require_classifier(self) -> None:
        shape = self.graph.shapes[self.output][1:]
        if max(shape, default=1) != self.class_count:
            raise InputError(
                f"{self.graph.origin} ends in a {show(shape)} blob, not in class scores"
            )

    def _each(self, images: Image | Iterable[Image], blob: str, views: int) -> Iterable[np.ndarray]:
        single = isinstance(images, str | PathLike) or getattr(images, "ndim", 4) < 4
        items: list[Image] = [images] if single else list(images)  # type: ignore[list-item,arg-type]
        if not items:
            raise InputError("no images were given")
        step = self.batch_size(views)
        for start in range(0, len(items), step):
            fitted = [self.fit(image) for image in items[start : start + step]]
            yield self.values(np.stack(fitted), blob, views)

    def probabilities(self, images: Image | Iterable[Image], views: int = 10) -> np.ndarray:
        """N x classes, averaged over the views. Images are paths, or H x W x C arrays in BGR."""
        self.require_classifier()
        batches = self._each(images, self.output, views)
        return np.concatenate([self.as_probabilities(values).mean(1) for values in batches])

    def predict(
        self, images: Image | Iterable[Image], top: int = 5, views: int = 10
    ) -> list[list[Guess]]:
        """The most probable classes of each image, best first."""
        return [self.guesses(row, top) for row in self.probabilities(images, views)]

    def guesses(self, probabilities: np.ndarray, top: int) -> list[Guess]:
        best = np.argsort(-probabilities, stable=True)[:top].tolist()
        return [Guess(self.name_of(label), label, float(probabilities[label])) for label in best]

    def features(
        self, images: Image | Iterable[Image], blob: str | None = None, views: int = 10
    ) -> np.ndarray:
        """N x D values of a blob (fc6), after any in-place ReLU, averaged over the views."""
        batches = self._each(images, blob or self.feature_blob, views)
        return np.concatenate([values.mean(1) for values in batches])

    def close(self) -> None:
        """End any pycaffe process and free the engine's copy of the weights."""
        while self._scorers:
            self._scorers.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _deploy_graph(deploy: Path) -> Graph:
    graph = build_graph(read_net(deploy), str(deploy))
    inputs = [shape for layer in graph.sources for shape in layer.outputs]
    if len(inputs) != 1 or len(inputs[0]) != 4 or inputs[0][1] not in (1, 3):
        raise InputError(f"{deploy} must have one N x C x H x W input, with 1 or 3 channels")
    for layer in graph.layers:
        dims = layer.spec.reshape_param.shape.dim
        fixes_batch = dims and dims[0] > 0 and layer.spec.reshape_param.axis == 0
        if fixes_batch or any(shape[:1] != inputs[0][:1] for shape in layer.outputs):
            raise InputError(f"{deploy}: layer {layer.name} does not keep one row per image")
    return graph


def load_model(
    deploy: PathName,
    weights: PathName,
    *,
    mean: PathName | Sequence[float] | None = None,
    scale: float | None = None,
    size: int | None = None,
    labels: PathName | None = None,
    engine: str = "torch",
    precision: str = "fp32",
    gpu: int | None = None,
) -> Model:
    """Open a model. `mean`, `scale`, `size` and `labels` override the .json beside `deploy`."""
    compute = Compute(engine, precision, None if gpu is None else [gpu])
    return Model(
        Path(deploy), Path(weights), mean, scale, size, Path(labels) if labels else None, compute
    )
