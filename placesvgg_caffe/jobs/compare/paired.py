"""Whether two models differ in top-1 accuracy on the same images."""

from typing import NamedTuple

import numpy as np
from scipy import special


class Difference(NamedTuple):
    points: float  # of per cent
    p: float  # two-sided


def difference(ours: np.ndarray, theirs: np.ndarray) -> Difference:
    """Each is seeds x images, and says which predictions are right."""
    gaps = ours.mean(0) - theirs.mean(0)
    p = _mcnemar(gaps) if len(ours) == len(theirs) == 1 else _over_seeds(gaps, ours, theirs)
    return Difference(100 * float(gaps.mean()), p)


def _mcnemar(gaps: np.ndarray) -> float:
    """The exact test: if the models are alike, each wins half of the images that they split on."""
    wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
    return min(1.0, 2 * float(special.bdtr(min(wins, losses), wins + losses, 0.5)))


def _over_seeds(gaps: np.ndarray, *sides: np.ndarray) -> float:
    """A t-test in which both the images and the seeds are a sample."""
    images = len(gaps)
    if images < 2:
        return 1.0
    variances, freedoms = [gaps.var(ddof=1) / images], [images - 1]
    for hits in (side.astype(float) for side in sides if len(side) > 1):
        seeds, accuracies = len(hits), hits.mean(1)
        rest = hits - accuracies[:, None] - hits.mean(0) + hits.mean()
        # The part of the seeds' spread that is chance on each image is in the gaps already.
        chance = np.square(rest).sum() / (seeds - 1) / (images - 1) / images
        variances.append(max(0.0, accuracies.var(ddof=1) - chance) / seeds)
        freedoms.append(seeds - 1)
    total = sum(variances)
    if not total:
        return float(gaps.mean() == 0)
    freedom = total**2 / sum(v**2 / f for v, f in zip(variances, freedoms))  # Satterthwaite's
    return float(2 * special.stdtr(freedom, -abs(gaps.mean()) / total**0.5))
