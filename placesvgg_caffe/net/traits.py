"""What the rest of the package may ask about a layer. Nothing else tests a layer type's name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

# Given a layer's blobs, the factor and the shift that it applies to each channel.
ChannelMap = Callable[[Sequence[Any]], tuple[Any, Any]]


@dataclass(frozen=True)
class Labels:
    """How a layer reads its second bottom as class numbers."""

    axis: int  # of the classes, in its first bottom
    ignored: int | None


@dataclass(frozen=True)
class Mixture:
    """The output is the sum of the bottoms, each times its weight, plus a shift."""

    weights: tuple[float, ...]
    shift: float = 0.0


@dataclass(frozen=True)
class Traits:
    """They depend on a layer's settings as well as on its type."""

    # Its first blob multiplies the input, and a second one is a bias. With a window, it convolves.
    fan_in: int = 0  # the inputs that each output sums
    takes_channel_map: bool = False  # both blobs have the output's channels as their first axis

    # What it does to values.
    rearranges: bool = False  # in testing, it passes every value on unchanged
    pools: Literal["max", "average", "stochastic"] | None = None
    rectifies: bool = False  # max(x, 0), exactly
    keeps_positives: bool = False
    flat_at_zero: bool = False  # an input of zeros gets no gradient
    mixture: Mixture | None = None
    channel_map: ChannelMap | None = None
    squashes: Literal["together", "each"] | None = None  # into probabilities

    # What it does to the spread of a signal, apart from its weights.
    gain: float = 1.0
    normalises: bool = False

    fixes_batch: bool = False  # it works for one number of images only

    labels: Labels | None = None

    @property
    def multiplies(self) -> bool:
        return self.fan_in > 0
