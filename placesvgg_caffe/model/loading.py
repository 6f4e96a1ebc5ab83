"""Making a model from a net and a caffemodel, if the two belong together."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from ..data.preparation import Preparation
from ..formats.schema import Message
from ..formats.weights import Weights, read_weights
from ..net.building import Observed, build_partly
from ..net.deploying import find_deploy
from ..net.graph import Graph
from ..net.matching import load_complete
from ..net.missing import describe
from ..net.passes import as_it_ran, as_stored, for_inference
from ..net.scores import Scores, find_scores, is_vector
from ..net.shapes import show
from ..net.stored import read_stored_net
from ..net.text import read_net
from ..net.wiring import added_gain, compare_wiring, is_wired
from ..runtime.errors import InputError, some
from .accounts import Account
from .files import DEPLOY_FILE, ModelFiles
from .folding import folded_for, lacking_statistics
from .input_shape import input_shape, takes_whole_images
from .meaning import Ends, Stated, settle
from .model import TrainedModel
from .provenance import Provenance, read_provenance
from .surroundings import Surroundings, read_surroundings, with_mean_file

# Has a deploy net set up by a Caffe that may know more layers than we do.
Observer = Callable[[Message], Observed]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FoundNet:
    net: Message
    origin: str
    stored: Weights
    record: Provenance  # with the mean that it names
    around: Surroundings
    takes_whole_images: bool


def find_net(
    files: ModelFiles, provenance: Provenance, given: Account, allows_missing: bool
) -> FoundNet:
    """The deploy net, with its input."""
    path = files.weights
    files, written = _net_of(files, provenance)
    stored = read_weights(path)
    deploy = find_deploy(for_inference(as_stored(written, stored)), str(files.net or path), stored)
    if deploy.missing and not (files.net or provenance.identity):
        raise InputError(
            f"{describe(str(path), deploy.missing, advises=False)}\nForks number their fields "
            "differently. Give the model's prototxt as --model, and this file as --weights"
        )
    around = read_surroundings(files, deploy, stored)
    record = with_mean_file(provenance, path, says_so=around.testing.mean is None)
    try:
        net = deploy.with_input(input_shape(deploy, stored, record, around, given))
    except InputError:
        if deploy.missing and not allows_missing:  # no answer would help
            raise InputError(describe(deploy.origin, deploy.missing)) from None
        raise
    return FoundNet(net, deploy.origin, stored, record, around, takes_whole_images(deploy, record))


def read_model(
    files: ModelFiles, provenance: Provenance, stated: Stated, observe: Observer | None = None
) -> TrainedModel:
    path, given = files.weights, stated.images()
    found = find_net(files, provenance, given, allows_missing=observe is not None)
    graph = _deploy_graph(found.net, found.origin, observe)
    stored, provenance = folded_for(graph, found.stored, provenance)
    is_as_stored, found = stored is found.stored, replace(found, stored=stored)
    scores, weights = find_scores(graph), _fitted(graph, found, path)
    trained_net = provenance.layers()
    train_val = found.around.training_net
    has_all = train_val and {layer.name for layer in train_val.layer} >= set(found.stored)
    wiring = trained_net or (train_val if has_all else None)
    hidden = compare_wiring(graph, found.stored, wiring, str(path))
    _require_statistics(graph, weights, path)
    why_not = _why_no_classifier(graph, scores, hidden, provenance, path)
    is_derived = found.around.training_net or not found.around.net
    if is_derived and (unused := [name for name in found.stored if name not in weights]):
        log.info(f"Scoring with the head of {graph.learned[-1].name}, without {some(unused, 4)}")
    _, channels, height, width = graph.sources[0].outputs[0]
    outputs = None if why_not else prod(graph.shapes[scores.blob][1:])
    gain = added_gain(graph, trained_net or train_val)
    ends = Ends(channels, (height, width), outputs, gain, found.takes_whole_images)
    meaning = settle(found.around, path, found.record, given, stated.labels, ends)
    preparation = Preparation(
        meaning.mean, meaning.scale, meaning.size, ends.crop, channels, meaning.resize
    )
    return TrainedModel(
        found.net,
        graph,
        weights,
        path,
        provenance,
        preparation,
        scores,
        meaning.classes,
        why_not,
        is_as_stored,
    )


def without_weights(model: TrainedModel) -> TrainedModel:
    """For a long job that needs them only now and then."""
    return replace(model, weights={})


def with_weights(model: TrainedModel) -> TrainedModel:
    path, stored = model.weights_path, read_weights(model.weights_path)
    if not model.is_as_stored:
        stored, _ = folded_for(model.graph, stored, read_provenance(path))
    return replace(model, weights=load_complete(model.graph, path, stored).copied)


def _fitted(graph: Graph, found: FoundNet, path: Path) -> Weights:
    try:
        return load_complete(graph, path, found.stored).copied
    except InputError as error:
        if not found.takes_whole_images:
            raise
        size = show(graph.sources[0].outputs[0][2:])
        raise InputError(f"with images of {size} (see --size), {error}") from None


def _net_of(files: ModelFiles, provenance: Provenance) -> tuple[ModelFiles, Message]:
    """The prototxt's, or else the one in the weights."""
    if files.net:
        return files, read_net(files.net)
    path = files.weights
    own = provenance.layers() if provenance.identity else read_stored_net(path)
    if own and is_wired(own):
        return files, as_it_ran(own)
    read_weights(path)  # a file of something else has no layers either
    beside = path.with_name(DEPLOY_FILE)
    if not beside.is_file():
        raise InputError(
            f"{path} holds weights but no net. Give its prototxt as --model, and it as --weights"
        )
    log.info(f"{path} holds no net, so it is taken to belong to {beside}")
    return replace(files, net=beside), read_net(beside)


def _deploy_graph(net: Message, origin: str, observe: Observer | None) -> Graph:
    graph = build_partly(net, origin)
    if graph.missing and observe:
        graph = build_partly(net, origin, observed=observe(net))
    else:
        graph.require_supported()
    batch = graph.sources[0].outputs[0][:1]
    for layer in graph.layers:
        if layer.traits.fixes_batch or any(shape[:1] != batch for shape in layer.outputs):
            raise InputError(f"{origin}: layer {layer.name} does not keep one row per image")
    return graph


def _require_statistics(graph: Graph, weights: Weights, path: Path) -> None:
    if empty := lacking_statistics(graph, weights):
        raise InputError(
            f"{path} has no stored statistics in {some(empty)}, without which a BatchNorm layer "
            "cannot score an image by itself. Train it for a few iterations"
        )


def _why_no_classifier(
    graph: Graph, scores: Scores, hidden: set[str], provenance: Provenance, path: Path
) -> str | None:
    """`hidden` names the layers that fed others in training."""
    shape, learned = graph.shapes[scores.blob], graph.up_to(scores.blob).learned
    if not is_vector(shape):
        return f"{graph.origin} ends in a {show(shape[1:])} blob, not in class scores"
    names = provenance.classes
    is_unconvincing = scores.divisor is None or (names and len(names) != prod(shape[1:]))
    if learned and (provenance.is_cut_off or (is_unconvincing and learned[-1].name in hidden)):
        return (
            f"{graph.origin} is cut off at {learned[-1].name}, before the class scores of {path}. "
            "It serves 'features' and 'transfer'"
        )
    return None
