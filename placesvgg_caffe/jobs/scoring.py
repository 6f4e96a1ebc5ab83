"""Running a model on an engine: over some images, or over a whole source on several ranks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from math import inf, prod
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ..data.fitting import fit
from ..data.sources import Source
from ..data.views import standard_views
from ..engines.protocol import Engine, Scorer
from ..model.model import TrainedModel
from ..net.shapes import show
from ..runtime import progress
from ..runtime.errors import InputError
from ..runtime.launchers import Place
from ..runtime.parallel import ahead, cores

# The most in one batch. The last, in multiplications, keeps progress and Ctrl-C prompt.
_BATCH_IMAGES, _BATCH_PIXELS, _BATCH_WORK = 128, 160 * 224**2, 1.3e12

Labelled = tuple[np.ndarray, np.ndarray]  # a row for each of some images, and their labels
Reduce = Callable[[np.ndarray], np.ndarray]


class Problem(NamedTuple):
    position: int
    message: str


@dataclass(frozen=True)
class Sweep:
    views: int = 10
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if self.views not in (1, 10):
            raise InputError("views must be 1 or 10")


class Ranks(Protocol):
    rank: int
    size: int

    def gather(self, array: np.ndarray) -> list[np.ndarray]: ...


@dataclass
class _Alone:
    rank: int = 0
    size: int = 1

    def gather(self, array: np.ndarray) -> list[np.ndarray]:
        return [array]


class Scoring:
    """It keeps the engine's copy of the weights, or its pycaffe process, until it is closed."""

    def __init__(self, model: TrainedModel, engine: Engine) -> None:
        self.model, self.engine = model, engine
        self._ranks: Ranks = _Alone()
        self._slot = 0
        self._scorers: dict[str, Scorer] = {}

    @property
    def leads(self) -> bool:
        """Whether this is the process that reports and writes."""
        return self._ranks.rank == 0

    @contextmanager
    def shared(self, place: Place) -> Iterator[None]:
        """Within this, each sweep is spread over the ranks of a job."""
        if place.size == 1:
            yield
            return
        from ..engines.torch.group import join

        self._slot = place.local_rank
        with join(place) as self._ranks:
            yield

    def scorer(self, blob: str) -> Scorer:
        if blob not in self._scorers:
            self.model.graph.up_to(blob)
            self._scorers[blob] = self.engine.scorer(self.model, blob, self._slot)
        return self._scorers[blob]

    def batch_size(self, how: Sweep) -> int:
        """By default, enough images to keep the fully connected layers busy."""
        if how.batch_size:
            return how.batch_size
        work = sum(layer.work for layer in self.model.graph.layers)
        by_memory = _BATCH_PIXELS / (how.views * prod(self.model.preparation.crop))
        by_time = _BATCH_WORK / max(1, max(how.views, 2) * work)
        images = min(_BATCH_IMAGES, by_memory, by_time)
        # Threads can share a multiple of four evenly.
        return 4 * round(images / 4) or max(1, int(images))

    def fit(self, image: np.ndarray) -> np.ndarray:
        """An image at the size that views are cut from."""
        preparation = self.model.preparation
        if np.atleast_3d(image).shape[2:] != (preparation.channels,):
            raise InputError(
                f"the net takes {preparation.channels} channels, not a {show(image.shape)} image"
            )
        return fit(np.atleast_3d(image), preparation.size, preparation.resize)

    def values(
        self, batches: Iterable[tuple[list[np.ndarray], Any]], blob: str, how: Sweep
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """N x views x D values of a blob for each batch of N fitted images, with its tag."""
        preparation = self.model.preparation
        views = standard_views(preparation.size, preparation.crop, how.views)
        nothing = np.empty((0, how.views, 1), np.float32)
        started = (
            (self.scorer(blob).start(np.stack(images), views) if images else nothing.copy, tag)
            for images, tag in batches
        )
        # The engine gets its next batch before we wait for this one.
        for (wait, tag), _ in pairwise(chain(started, [(nothing.copy, None)])):
            values = wait()
            if not np.isfinite(values).all():
                raise InputError(
                    f"{blob} came out NaN or infinite. Check the weights and the scale"
                )
            yield values, tag

    def sweep(
        self, source: Source, blob: str, how: Sweep, reduce: Reduce, label: str
    ) -> Iterator[Labelled]:
        """Each image once, in order: what `reduce` makes of its views x D values."""
        return self._sweep(partial(self._load, source), len(source), blob, how, reduce, label)

    def sweep_readable(
        self,
        source: Source,
        blob: str,
        how: Sweep,
        reduce: Reduce,
        label: str,
        on_bad: Callable[[Problem], None],
    ) -> Iterator[Labelled]:
        """Likewise for those images that can be read, with their positions in place of labels."""
        problems: dict[int, InputError] = {}

        def load(indices: range) -> tuple[list[np.ndarray], np.ndarray]:
            images = {}
            for index in indices:
                try:
                    images[index] = self._load_one(source, index)[0]
                except InputError as error:
                    problems[index] = error
            return list(images.values()), np.array(list(images), np.int64)

        def report(before: float) -> None:
            for index in sorted(index for index in list(problems) if index < before):
                on_bad(Problem(index, str(problems.pop(index))))

        for rows, positions in self._sweep(load, len(source), blob, how, reduce, label):
            report(before=positions[-1])
            yield rows, positions
        report(before=inf)

    def _sweep(
        self,
        load: Callable[[range], tuple[list[np.ndarray], np.ndarray]],
        count: int,
        blob: str,
        how: Sweep,
        reduce: Reduce,
        label: str,
    ) -> Iterator[Labelled]:
        ranks = self._ranks
        step = min(self.batch_size(how), -(-count // ranks.size))
        # Every rank takes part in every round, with nothing if the images have run out.
        starts = range(ranks.rank * step, count + ranks.rank * step, step * ranks.size)
        parts = (range(start, min(start + step, count)) for start in starts)
        self.scorer(blob)
        threads = min(8, cores())  # large photographs take longer to decode than to score
        with (
            closing(ahead(load, parts, threads)) as loaded,
            progress.track(label, count) as advance,
        ):
            for values, own_labels in self.values(loaded, blob, how):
                for rows, labels in zip(ranks.gather(reduce(values)), ranks.gather(own_labels)):
                    if len(labels):
                        yield rows, labels
                        advance(len(labels))

    def _load(self, source: Source, indices: range) -> tuple[list[np.ndarray], np.ndarray]:
        loaded = [self._load_one(source, index) for index in indices]
        return [image for image, _ in loaded], np.array([label for _, label in loaded], np.int64)

    def _load_one(self, source: Source, index: int) -> tuple[np.ndarray, int]:
        image, label = source.load(index, self.model.preparation.channels)
        try:
            return self.fit(image), label
        except InputError as error:
            raise InputError(f"{source.name(index)} in {source.origin}: {error}") from None

    def protocol(self, blob: str, how: Sweep) -> dict[str, object]:
        """How the images were treated, to be stored beside any figure that came from them."""
        preparation, mean = self.model.preparation, self.model.preparation.mean
        resize = {"resize": str(preparation.resize)} if preparation.resize else {}
        return resize | {
            "views": how.views,
            "size": list(preparation.size),
            "crop": list(preparation.crop),
            "mean": [round(float(v), 3) for v in mean.ravel()] if mean.size <= 3 else "image",
            "scale": preparation.scale,
            "engine": self.scorer(blob).description,
        }

    def close(self) -> None:
        while self._scorers:
            self._scorers.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
