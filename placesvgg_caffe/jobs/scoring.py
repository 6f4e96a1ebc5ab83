"""Running a model over a whole source: each image once, in order, on one rank or several."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..data.sources import Source
from ..model.model import Model
from ..runtime import progress
from ..runtime.cluster import Place
from ..runtime.errors import InputError
from ..runtime.parallel import ahead, cores


class Ranks(Protocol):
    rank: int
    size: int

    def gather(self, item: Any) -> list[Any]: ...


@dataclass
class Alone:
    rank: int = 0
    size: int = 1

    def gather(self, item: Any) -> list[Any]:
        return [item]


@contextmanager
def together(place: Place, model: Model) -> Iterator[Ranks]:
    if place.size == 1:
        yield Alone()
        return
    from ..engine.distributed import join

    model.slot = place.local_rank
    with join(place) as group:
        yield group


@dataclass(frozen=True)
class Sweep:
    views: int = 10
    batch_size: int | None = None
    ranks: Ranks | None = None

    @property
    def leads(self) -> bool:
        """Whether this is the process that reports and writes."""
        return not self.ranks or self.ranks.rank == 0


def sweep(
    model: Model,
    source: Source,
    blob: str,
    how: Sweep,
    reduce: Callable[[np.ndarray], np.ndarray],
    label: str,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each batch, what `reduce` makes of its N x views x D values, and its labels."""
    ranks, step = how.ranks or Alone(), how.batch_size or model.batch_size(how.views)
    step = min(step, -(-len(source) // ranks.size))

    def load(start: int) -> tuple[list[np.ndarray], list[int]]:
        images, labels = [], []
        for index in range(start, min(start + step, len(source))):
            image, number = source.load(index, model.channels)
            try:
                images.append(model.fit(image))
            except InputError as error:
                raise InputError(f"{source.name(index)} in {source.origin}: {error}") from None
            labels.append(number)
        return images, labels

    # Every rank takes part in every round, with nothing if the images have run out.
    starts = (start + ranks.rank * step for start in range(0, len(source), step * ranks.size))
    model.scorer(blob)
    with (
        closing(ahead(load, starts, max(1, min(8, cores() // 2)))) as batches,
        progress.track(label, len(source)) as advance,
    ):
        for images, labels in batches:
            mine = reduce(model.values(np.stack(images), blob, how.views)) if images else None
            for values, numbers in ranks.gather((mine, labels)):
                if numbers:
                    yield values, np.array(numbers, np.int64)
                    advance(len(numbers))


def protocol(model: Model, blob: str, views: int) -> dict[str, object]:
    """How the images were treated, to be stored beside any figure that came from them."""
    mean = model.mean
    return {
        "views": views,
        "size": list(model.size),
        "crop": list(model.crop),
        "mean": [round(float(v), 3) for v in mean.ravel()] if mean.size <= 3 else "image",
        "scale": model.scale,
        "engine": model.scorer(blob).description,
    }
