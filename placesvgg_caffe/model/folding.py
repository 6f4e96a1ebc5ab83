"""Weights that were trained with BatchNorm, for a deploy net that has none."""

from dataclasses import replace

from ..formats.weights import Weights
from ..net.building import build_graph
from ..net.deploying import find_deploy
from ..net.fold import fold
from ..net.graph import Graph
from ..net.matching import match
from ..net.passes import as_it_ran, for_inference
from ..net.text import render_layers
from ..runtime.errors import InputError
from .provenance import Provenance, blob_digest


def folded_for(graph: Graph, stored: Weights, record: Provenance) -> tuple[Weights, Provenance]:
    """Both stay as they are, unless `graph` has none of the layers that can be folded away."""
    deployed = {layer.name for layer in graph.learned}
    if not (record.identity and deployed < set(stored) and (trained := record.layers())):
        return stored, record
    try:
        scoring = find_deploy(for_inference(as_it_ran(trained)), graph.origin, stored)
        unfolded = build_graph(scoring.with_input(graph.sources[0].outputs[0][1:]), graph.origin)
        found = match(unfolded, stored, graph.origin)
    except InputError:  # what is wrong is said when the weights are fitted
        return stored, record
    if found.fresh or lacking_statistics(unfolded, found.copied):
        return stored, record
    plain, weights = fold(unfolded, found.copied)
    gone = set(found.copied) - set(weights)
    if not gone or gone & deployed:
        return stored, record
    # The data layer and the loss stay, so that the record is still that of a training net.
    merged = {layer.name: layer.spec for layer in plain.learned}
    layers = [merged.get(spec.name, spec) for spec in trained.layer if spec.name not in gone]
    return weights, replace(
        record,
        net=render_layers(trained.name, layers),
        identity=blob_digest(weights),
        folded_from=record.identity,
    )


def lacking_statistics(graph: Graph, weights: Weights) -> list[str]:
    # The last one is a variance or a count of batches, and so never zero once it is gathered.
    last = {
        layer.name: blob
        for layer in graph.learned
        for param, blob in zip(layer.params, weights.get(layer.name, ()))
        if param.is_statistic
    }
    return [name for name, blob in last.items() if not blob.any()]
