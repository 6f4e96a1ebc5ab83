"""The features that an SVM is fitted to."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from ...data.imageset import ImageSet
from ...runtime import progress
from ...runtime.parallel import ahead, cores
from ..scoring import Problem, Scoring, Sweep
from .cache import FeatureCache, content_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extracted:
    features: np.ndarray
    row_of: dict[str, int]  # by path
    originals: np.ndarray  # for each row, the first one whose file has the same bytes
    problems: dict[str, str]  # by path

    def rows(self, images: ImageSet) -> list[int]:
        return [self.row_of[path] for path in images.paths()]


def unit_features(values: np.ndarray) -> np.ndarray:
    """Of images x views x D values: their mean over the views, at a length of one."""
    means = values.mean(1)
    return means / np.maximum(np.linalg.norm(means, axis=1, keepdims=True), 1e-30)


def extract(
    scoring: Scoring, paths: Sequence[str], blob: str, how: Sweep, caches: bool
) -> Extracted:
    features = np.zeros((len(paths), scoring.model.width_of(blob)), np.float32)
    keys, problems = _keys(paths), {}
    with ExitStack() as stack:
        cache = stack.enter_context(closing(FeatureCache(scoring, blob, how))) if caches else None
        new = []
        for row, key in enumerate(keys):
            kept = cache.get(key) if cache else None
            if kept is None or kept.shape != features[row].shape:
                new.append(row)
            else:
                features[row] = kept
        if len(new) < len(paths):
            log.info(f"Features: {len(paths) - len(new):,} kept from before, {len(new):,} new")
        images = ImageSet.of_paths([paths[row] for row in new])

        def on_bad(problem: Problem) -> None:
            problems[images.names[problem.position]] = problem.message

        label = f"Extracting {blob}"
        sweep = (
            scoring.sweep_readable(images, blob, how, unit_features, label, on_bad) if new else ()
        )
        for batch, positions in sweep:
            rows = [new[position] for position in positions]
            features[rows] = batch
            if cache:
                cache.put(zip((keys[row] for row in rows), batch))
    first: dict[object, int] = {}
    originals = np.array([first.setdefault(key or row, row) for row, key in enumerate(keys)])
    return Extracted(features, {path: row for row, path in enumerate(paths)}, originals, problems)


def _keys(paths: Sequence[str]) -> list[bytes | None]:
    keys = []
    with progress.track("Reading", len(paths)) as advance:
        for key in ahead(content_key, paths, cores()):
            keys.append(key)
            advance(1)
    return keys
