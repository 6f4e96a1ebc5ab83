"""A model as a PyTorch module, and a trained module back as a model folder."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..formats.weights import Weights
from ..model.conversion import in_stock_caffe, of_model
from ..model.folder import SAVE, claimed_folder
from ..model.model import TrainedModel
from ..net.building import build_graph
from ..net.graph import Graph
from ..net.matching import match
from ..net.passes import as_deploy
from ..net.scores import before_probabilities
from ..runtime.errors import InputError
from .probes import probes

if TYPE_CHECKING:
    from ..engines.torch.classifier import Classifier

_TOLERANCE = 1e-3  # of the largest score


def as_module(model: TrainedModel) -> "Classifier":
    from ..engines.torch.classifier import Classifier

    graph = before_probabilities(model.graph, model.scores.blob)
    return Classifier(graph, model.weights, model.preparation)


def save(
    model: TrainedModel, out: Path, module: object, classes: list[str] | None, overwrite: bool
) -> None:
    with claimed_folder(out, SAVE, overwrite) as write:
        if module is None:
            write(of_model(replace(model, classes=_named(model, model.class_count, classes))))
            return
        graph, weights = _trained(model, module)
        names = _named(model, graph.shapes[model.scores.blob][1], classes)
        history = replace(model.provenance, classes=names)
        write(in_stock_caffe(graph, weights, model.preparation, history))


def _named(model: TrainedModel, outputs: int, classes: list[str] | None) -> list[str] | None:
    if classes is None:
        return model.classes if outputs == model.class_count else None
    if len(classes) != outputs:
        raise InputError(f"classes has {len(classes)} names for {outputs} outputs")
    return classes


def _trained(model: TrainedModel, given: object) -> tuple[Graph, Weights]:
    """The module's last layer may have been replaced by one for other classes."""
    from ..engines.torch.classifier import scores_of, unwrapped, weights_of

    module, graph = unwrapped(given), model.graph.up_to(model.scores.blob)
    weights, net = weights_of(module, graph), as_deploy(graph)
    last = graph.learned[-1]
    if last.traits.takes_channel_map:
        spec = net.layer[graph.computed.index(last)]
        last.kind.settings_of(spec).num_output = len(weights[last.name][0])
    graph = build_graph(net, graph.origin)
    weights = match(graph, weights, "the module").copied
    crops = probes(model.preparation.for_crops())
    saved = as_module(replace(model, graph=graph, weights=weights))
    expected, found = scores_of(module, crops), scores_of(saved, crops)
    bound = _TOLERANCE * np.abs(expected).max()
    if expected.shape != found.shape or not np.abs(expected - found).max() <= bound:
        raise InputError(
            "the module no longer computes what its prototxt says, so it was not saved. Only its "
            "weights and the size of its last layer may change"
        )
    return graph, weights
