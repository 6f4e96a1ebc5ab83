"""A deploy net with its weights and preprocessing, ready to score images on either engine."""

from collections.abc import Iterable, Sequence
from math import prod
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np

from ..data.images import read_image, resize
from ..data.views import Size, View, cut, standard_views
from ..formats.graph import Graph, build_graph
from ..formats.prototxt import read_net
from ..formats.provenance import Provenance
from ..formats.schema import Message
from ..formats.shapes import show
from ..formats.weights import load_complete, read_weights
from ..net.inference import for_inference
from ..net.scores import find_scores, is_vector
from ..net.wiring import added_gain, compare_wiring
from ..options import Compute
from ..runtime.errors import InputError, some
from .meaning import Ends, Stated, settle

PathName = str | PathLike[str]
Image = PathName | np.ndarray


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
        self, deploy: Path, weights: Path, provenance: Provenance, stated: Stated, compute: Compute
    ) -> None:
        self._net = for_inference(read_net(deploy))
        self.graph = _deploy_graph(self._net, deploy)
        self.weights_path, self.provenance, self.compute = weights, provenance, compute
        _, self.channels, height, width = self.graph.sources[0].outputs[0]
        self.crop: Size = (height, width)
        self.scores = find_scores(self.graph)
        self.output = self.scores.blob
        self.class_count = prod(self.graph.shapes[self.output][1:])
        stored = read_weights(weights)
        self.weights = load_complete(self.graph, weights, stored).copied
        trained_net = provenance.layers()
        hidden = compare_wiring(self.graph, stored, trained_net, str(weights))
        self._require_statistics()
        self._not_a_classifier = self._why_not_a_classifier(hidden)
        outputs = None if self._not_a_classifier else self.class_count
        ends = Ends(self.channels, self.crop, outputs, added_gain(self.graph, trained_net))
        meaning = settle(deploy, weights, provenance, stated, ends)
        self.mean, self.scale = meaning.mean, meaning.scale
        self.size, self.classes = meaning.size, meaning.classes
        self.slot = 0  # which of this machine's GPUs, in a job of several processes
        self._scorers: dict[str, Scorer] = {}

    def _require_statistics(self) -> None:
        normalisers = (layer.name for layer in self.graph.learned if layer.type == "BatchNorm")
        if empty := [name for name in normalisers if not self.weights[name][2].any()]:
            raise InputError(
                f"{self.weights_path} has no stored statistics in {some(empty)}, without which a "
                "BatchNorm layer cannot score an image by itself. Train it for a few iterations"
            )

    def _why_not_a_classifier(self, hidden: set[str]) -> str | None:
        """`hidden` names the layers that fed others in training."""
        shape, learned = self.graph.shapes[self.output], self.graph.up_to(self.output).learned
        if not is_vector(shape):
            return f"{self.graph.origin} ends in a {show(shape[1:])} blob, not in class scores"
        names = self.provenance.classes
        is_unconvincing = self.scores.divisor is None or (names and len(names) != self.class_count)
        if is_unconvincing and learned and learned[-1].name in hidden:
            return (
                f"{self.graph.origin} is cut off at {learned[-1].name}, before the class scores "
                f"of {self.weights_path}. It serves 'features' and 'transfer'"
            )
        return None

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
                self._scorers[blob] = CaffeScorer(
                    self._net, self.graph, self.weights_path, blob, gpu
                )
            else:
                from ..engine.device import choose_device, choose_dtype
                from ..engine.scorer import TorchScorer

                device = choose_device(gpus, self.slot)
                dtype = choose_dtype(self.compute.precision)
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
        """The output blob's values, through a softmax if they are not probabilities yet."""
        if self.scores.divisor:
            return values / np.float32(self.scores.divisor)
        powers = np.exp(values - values.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    @property
    def feature_blob(self) -> str:
        """fc6, as in the paper. A net without one gives what its last learned layer reads."""
        if "fc6" in self.graph.shapes:
            return "fc6"
        learned = self.graph.up_to(self.output).learned
        return learned[-1].bottoms[0] if learned else self.output

    def require_classifier(self) -> None:
        if self._not_a_classifier:
            raise InputError(self._not_a_classifier)

    def _each(self, images: Image | Iterable[Image], blob: str, views: int) -> Iterable[np.ndarray]:
        single = isinstance(images, str | PathLike) or getattr(images, "ndim", 4) < 4
        items: list[Image] = [images] if single else list(images)  # type: ignore[list-item,arg-type]
        if not items:
            raise InputError("no images were given")
        step = self.batch_size(views)
        for start in range(0, len(items), step):
            fitted = [self.fit(_in_pixel_range(image)) for image in items[start : start + step]]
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


def _in_pixel_range(image: Image) -> Image:
    """Other libraries hand floats over as 0 to 1, or already normalised."""
    if isinstance(image, np.ndarray) and image.dtype.kind == "f" and image.size:
        low, high = float(image.min()), float(image.max())
        if not (low > -1 and high < 256) or 0 < high < 2:
            raise InputError(
                f"an image has values from {low:.3g} to {high:.3g}, but pixels of 0 to 255 in BGR "
                "order are needed. The model applies its mean and scale itself"
            )
    return image


def _deploy_graph(net: Message, deploy: Path) -> Graph:
    graph = build_graph(net, str(deploy))
    inputs = [shape for layer in graph.sources for shape in layer.outputs]
    if len(inputs) != 1 or len(inputs[0]) != 4 or inputs[0][1] not in (1, 3):
        raise InputError(f"{deploy} must have one N x C x H x W input, with 1 or 3 channels")
    for layer in graph.layers:
        dims = layer.spec.reshape_param.shape.dim
        fixes_batch = dims and dims[0] > 0 and layer.spec.reshape_param.axis == 0
        if fixes_batch or any(shape[:1] != inputs[0][:1] for shape in layer.outputs):
            raise InputError(f"{deploy}: layer {layer.name} does not keep one row per image")
    return graph
