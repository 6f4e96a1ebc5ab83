"""Finding a net's class scores, whatever comes before or after them."""

from dataclasses import dataclass, replace
from math import prod

from .graph import Graph, Layer
from .shapes import Shape


@dataclass(frozen=True)
class Scores:
    blob: str
    # What the blob must be divided by to give probabilities, or None if it needs a softmax.
    divisor: float | None


@dataclass(frozen=True)
class _Probabilities:
    together: bool  # whether they were made to sum to one
    total: float = 1.0


def is_vector(shape: Shape) -> bool:
    return max(shape[1:], default=1) == prod(shape[1:])


def find_scores(graph: Graph) -> Scores:
    """The probabilities of the deepest head. A net without a softmax gives its deepest output."""
    graph = _without_reports(graph)
    probabilities = _probabilities(graph)
    shapes = graph.shapes
    vectors = [blob for blob in shapes if is_vector(shapes[blob])]
    softmaxed = [blob for blob in vectors if blob in probabilities and probabilities[blob].together]
    heads = [blob for blob in softmaxed if not _is_gate(graph, blob, probabilities)]
    outputs = [blob for blob in shapes if blob in graph.outputs] or list(shapes)
    heads = [blob for blob in heads if not _is_side_branch(graph, blob, outputs)]
    candidates = heads or outputs

    def rank(blob: str) -> tuple[int, bool, bool, int]:
        below = graph.up_to(blob)
        from_prob = "prob" in below.shapes
        return len(below.learned), blob in vectors, from_prob, candidates.index(blob)

    blob = max(candidates, key=rank)
    return Scores(blob, probabilities[blob].total if blob in probabilities else None)


def _without_reports(graph: Graph) -> Graph:
    """Without the layers that turn scores into an answer, such as ArgMax, and all that follow."""
    answers: set[str] = set()
    layers = []
    for layer in graph.layers:
        if layer.kind.only_reports or answers & set(layer.bottoms):
            answers.update(layer.tops)
        else:
            layers.append(layer)
    return replace(graph, layers=layers)


def _probabilities(graph: Graph) -> dict[str, _Probabilities]:
    """The blobs whose last values are probabilities, or a multiple of them."""
    found: dict[str, _Probabilities] = {}
    for layer in graph.layers:
        made = _passed_on(layer, [found.get(bottom) for bottom in layer.bottoms])
        for top in layer.tops:
            found.pop(top, None)
            if made and made.total > 0:
                found[top] = made
    return found


def _passed_on(layer: Layer, inputs: list[_Probabilities | None]) -> _Probabilities | None:
    traits = layer.traits
    if traits.squashes == "each" and inputs[0]:  # a tap on a softmax, not a head of its own
        return None
    if traits.squashes:
        return _Probabilities(together=traits.squashes == "together")
    known = [item for item in inputs if item]
    if not known or len(known) < len(inputs):
        return None
    if traits.rearranges or traits.keeps_positives or traits.pools == "average":
        return known[0]
    if traits.mixture and not traits.mixture.shift:
        total = sum(weight * item.total for weight, item in zip(traits.mixture.weights, known))
        return replace(known[0], total=total)
    return None


def _is_gate(graph: Graph, blob: str, probabilities: dict[str, _Probabilities]) -> bool:
    """Whether a softmax only weighs other features on their way to a later layer with weights."""
    follows = {blob}
    mixed: set[str] = set()
    for layer in graph.layers:
        bottoms = set(layer.bottoms)
        if layer.params and bottoms & mixed:
            return True
        if bottoms & mixed or (bottoms & follows and bottoms - follows - set(probabilities)):
            mixed.update(layer.tops)
        if bottoms & follows:
            follows.update(layer.tops)
    return False


def _is_side_branch(graph: Graph, blob: str, outputs: list[str]) -> bool:
    """Whether the net goes on past this softmax, to scores that have none."""
    below = graph.up_to(blob)
    if "prob" in below.shapes:
        return False
    others = (graph.up_to(output) for output in outputs)
    return any(
        len(other.learned) > len(below.learned) and blob not in other.shapes for other in others
    )


def before_probabilities(graph: Graph, blob: str) -> Graph:
    """The layers up to `blob`, without those that only turn its scores into probabilities."""
    graph = graph.up_to(blob)
    probabilities = _probabilities(graph)
    layers = list(graph.layers)
    while len(layers[-1].bottoms) == 1:
        last = layers[-1]
        traits = last.traits
        is_wrapping = traits.squashes or traits.rearranges
        is_rescaling = (traits.mixture or traits.keeps_positives) and last.tops[0] in probabilities
        if not (is_wrapping or is_rescaling) or not is_vector(last.inputs[0]):
            break
        layers.pop()
    return replace(graph, layers=layers)
