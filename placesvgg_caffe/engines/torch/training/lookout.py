"""Which snapshot a diverged run can go back to. Weights blow up well before they stop being
finite, so a snapshot counts as good only once the loss that follows it has been seen."""

import math
from collections import deque
from pathlib import Path

from ....net.graph import Graph

_BLOWN_UP = 3  # times the loss of a net that knows nothing
_CALM = 20  # iterations without such a loss, because a dead net's loss comes back down


class Lookout:
    def __init__(self, graph: Graph, resumed: Path | None) -> None:
        self.last_good: Path | None = None
        self._unjudged = resumed
        self._recent: deque[float] = deque(maxlen=_CALM)
        self._guessing = _loss_of_guessing(graph)
        # A resumed run may have diverged already, so its first loss is no yardstick.
        self._trusts_first_loss = resumed is None or not self._guessing

    def saved(self, snapshot: Path) -> None:
        self._unjudged = snapshot

    def saw(self, loss: float) -> None:
        if self._trusts_first_loss and not self._recent:
            self._guessing = max(self._guessing, abs(loss))
        self._recent.append(loss)
        if self._unjudged and math.isfinite(loss) and self._is_calm():
            self.last_good = self._unjudged
        self._unjudged = None

    def _is_calm(self) -> bool:
        return all(value <= _BLOWN_UP * self._guessing for value in self._recent)


def _loss_of_guessing(graph: Graph) -> float:
    labels = [top for layer in graph.sources for top in layer.tops]
    readers = (reader for blob in labels for reader in graph.label_limits(blob))
    return sum(layer.loss_weights[0] * math.log(classes) for layer, classes, _ in readers)
