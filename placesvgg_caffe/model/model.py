"""A deploy net with its weights and their meaning, as a value. It knows of no engine."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np

from ..data.preparation import Preparation
from ..formats.schema import Message
from ..formats.weights import Weights
from ..net.graph import Graph
from ..net.scores import Scores, is_vector
from ..runtime.errors import InputError
from .provenance import Provenance


@dataclass(frozen=True, eq=False)
class TrainedModel:
    net: Message
    graph: Graph
    weights: Weights
    weights_path: Path
    provenance: Provenance
    preparation: Preparation
    scores: Scores
    classes: list[str] | None
    why_no_classifier: str | None
    is_as_stored: bool  # False if the file's BatchNorm layers were folded away

    @cached_property
    def class_count(self) -> int:
        return self.width_of(self.scores.blob)

    @property
    def feature_blob(self) -> str:
        """fc6, as in the paper. A net without one gives the map that it ends in, or else what its
        last learned layer reads."""
        below = self.graph.up_to(self.scores.blob)
        multiplying = [layer for layer in below.learned if layer.traits.multiplies]
        last = (multiplying or below.learned)[-1:]
        if not last or not is_vector(below.shapes[self.scores.blob]):
            return "fc6" if "fc6" in self.graph.shapes else self.scores.blob
        # Some nets call their classifier fc6.
        classifies = last[0].tops == ["fc6"] and (self.scores.divisor or last[0].convolves)
        return "fc6" if "fc6" in self.graph.shapes and not classifies else last[0].bottoms[0]

    def width_of(self, blob: str) -> int:
        """How many values a blob has for each image."""
        return prod(self.graph.up_to(blob).shapes[blob][1:])

    def name_of(self, label: int) -> str:
        names = self.classes or []
        return names[label] if label < len(names) else f"class {label}"

    def require_classifier(self) -> None:
        if self.why_no_classifier:
            raise InputError(self.why_no_classifier)

    def as_probabilities(self, values: np.ndarray) -> np.ndarray:
        """The scores' values, through a softmax if they are not probabilities yet."""
        if self.scores.divisor:
            return values / np.float32(self.scores.divisor)
        powers = np.exp(values - values.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)
