"""Making a model from a deploy file and a caffemodel, if the two belong together."""

from math import prod
from pathlib import Path

from ..data.preparation import Preparation
from ..formats.schema import Message
from ..formats.weights import Weights, read_weights
from ..net.building import build_graph
from ..net.graph import Graph
from ..net.matching import load_complete
from ..net.passes import for_inference
from ..net.scores import Scores, find_scores, is_vector
from ..net.shapes import show
from ..net.text import read_net
from ..net.wiring import added_gain, compare_wiring
from ..runtime.errors import InputError, some
from .meaning import Ends, Stated, settle
from .model import TrainedModel
from .provenance import Provenance


def read_model(deploy: Path, path: Path, provenance: Provenance, stated: Stated) -> TrainedModel:
    net = for_inference(read_net(deploy))
    graph = _deploy_graph(net, deploy)
    scores = find_scores(graph)
    stored = read_weights(path)
    weights = load_complete(graph, path, stored).copied
    trained_net = provenance.layers()
    hidden = compare_wiring(graph, stored, trained_net, str(path))
    _require_statistics(graph, weights, path)
    why_not = _why_no_classifier(graph, scores, hidden, provenance.classes, path)
    _, channels, height, width = graph.sources[0].outputs[0]
    outputs = None if why_not else prod(graph.shapes[scores.blob][1:])
    ends = Ends(channels, (height, width), outputs, added_gain(graph, trained_net))
    meaning = settle(deploy, path, provenance, stated, ends)
    preparation = Preparation(meaning.mean, meaning.scale, meaning.size, ends.crop, channels)
    return TrainedModel(
        net, graph, weights, path, provenance, preparation, scores, meaning.classes, why_not
    )


def _deploy_graph(net: Message, deploy: Path) -> Graph:
    graph = build_graph(net, str(deploy))
    inputs = [shape for layer in graph.sources for shape in layer.outputs]
    if len(inputs) != 1 or len(inputs[0]) != 4 or inputs[0][1] not in (1, 3):
        raise InputError(f"{deploy} must have one N x C x H x W input, with 1 or 3 channels")
    for layer in graph.layers:
        if layer.traits.fixes_batch or any(shape[:1] != inputs[0][:1] for shape in layer.outputs):
            raise InputError(f"{deploy}: layer {layer.name} does not keep one row per image")
    return graph


def _require_statistics(graph: Graph, weights: Weights, path: Path) -> None:
    # The last one is a variance or a count of batches, and so never zero once it is gathered.
    last = {
        layer.name: blob
        for layer in graph.learned
        for param, blob in zip(layer.params, weights[layer.name])
        if param.is_statistic
    }
    if empty := [name for name, blob in last.items() if not blob.any()]:
        raise InputError(
            f"{path} has no stored statistics in {some(empty)}, without which a BatchNorm layer "
            "cannot score an image by itself. Train it for a few iterations"
        )


def _why_no_classifier(
    graph: Graph, scores: Scores, hidden: set[str], names: list[str] | None, path: Path
) -> str | None:
    """`hidden` names the layers that fed others in training."""
    shape, learned = graph.shapes[scores.blob], graph.up_to(scores.blob).learned
    if not is_vector(shape):
        return f"{graph.origin} ends in a {show(shape[1:])} blob, not in class scores"
    is_unconvincing = scores.divisor is None or (names and len(names) != prod(shape[1:]))
    if is_unconvincing and learned and learned[-1].name in hidden:
        return (
            f"{graph.origin} is cut off at {learned[-1].name}, before the class scores of {path}. "
            "It serves 'features' and 'transfer'"
        )
    return None
