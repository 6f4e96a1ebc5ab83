"""Starting a deeper net from a shallower one's layers."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..formats import schema, wire
from ..formats.schema import Message
from ..formats.weights import Weights, read_weights, write_model
from ..model.provenance import Provenance, identity_of
from ..net import messages
from ..net.building import build_graph
from ..net.graph import Graph, Layer
from ..net.matching import initialise, match
from ..net.passes import batch_norm_names
from ..net.shapes import Shape
from ..net.text import read_net, render_layers
from ..net.zeros import lacks_filler
from ..runtime.errors import InputError, some
from ..runtime.files import fingerprint
from ..runtime.outputs import Kind, claimed
from .recipe import TRANSPLANTED

_MARK = " (transplanted)"


@dataclass(frozen=True)
class Row:
    layer: str
    shape: Shape
    origin: str  # "copied", "identity" or "fresh (<filler>)"


def _data_shape(spec: Message, training: bool) -> list[Shape]:
    """A crop's size is enough, so the database need not exist yet."""
    if crop := spec.transform_param.crop_size:
        return [(1 if spec.transform_param.force_gray else 3, crop, crop)]
    from ..data.feed import Feed

    return [Feed(spec, Path(), training).shape]


def _is_transplant(path: Path) -> bool:
    with wire.reading(path, "model") as reader:
        return reader.text(reader.whole, 1).endswith(_MARK)


_TRANSPLANT = Kind("an earlier transplant, and may hold trained weights", _is_transplant)


@dataclass(frozen=True)
class Transplant:
    source: Path
    target: Path
    layers: Sequence[str] = TRANSPLANTED
    identity: bool = False
    seed: int = 0

    @cached_property
    def graph(self) -> Graph:
        state = messages.State(phase="TRAIN")
        return build_graph(read_net(self.target), str(self.target), state, _data_shape)

    def key(self, held: Weights | None = None) -> str:
        """What the result is known by, which can be told without making it. `held` saves
        reading the source again."""
        params = [(x.name, param.shape) for x in self.graph.learned for param in x.params]
        fillers = [schema.as_plain(param.filler) for param in self.graph.params]
        drawn = None if self.identity else (sorted(self.layers), fillers, self.seed)
        return fingerprint(identity_of(self.source, held), params, drawn)


def transplant(
    plan: Transplant, record: Provenance, out: Path, overwrite: bool = False
) -> list[Row]:
    """`record` is the source's. It carries over, because the copied layers expect that input."""
    with claimed(out, _TRANSPLANT, overwrite):
        held = read_weights(plan.source)
        with ThreadPoolExecutor(1) as pool:  # a source without a record has to be hashed
            key = pool.submit(plan.key, held)
            weights, rows = _assemble(plan, held)
        record = replace(
            record,
            net=render_layers(plan.graph.name, (layer.spec for layer in plan.graph.layers)),
            lineage=None,
            folded_from=None,
            identity=key.result(),
        )
        write_model(out, weights, plan.graph.name + _MARK, plan.graph.types, record.as_record())
    return rows


def _assemble(plan: Transplant, held: Weights) -> tuple[Weights, list[Row]]:
    source, target, graph, identity = plan.source, plan.target, plan.graph, plan.identity
    chosen = list(held) if identity else plan.layers
    for names, place in ((held, source), ([layer.name for layer in graph.learned], target)):
        if absent := [name for name in chosen if name not in names]:
            raise InputError(f"{place} has no layer {some(absent)}. It has {some(list(names), 30)}")
    if normalised := [
        name for name in chosen if batch_norm_names(name)[0] in held.keys() - graph.types
    ]:
        raise InputError(
            f"{source} has a BatchNorm after {some(normalised)}. Give the folded weights, which a "
            "run has in models/, and which 'placesvgg import' makes with the deploy file"
        )
    given = match(graph, {name: held[name] for name in chosen}, str(source)).copied
    new = [layer for layer in graph.learned if layer.name not in given]
    origins = {layer.name: f"fresh ({layer.params[0].filler.type})" for layer in new}
    if identity:
        given |= {layer.name: _identity(graph, layer) for layer in new}
        origins = dict.fromkeys(origins, "identity")
    elif empty := [layer.name for layer in new if lacks_filler(layer)]:
        raise InputError(
            f"{target} gives no weight_filler for {some(empty)}, which would start at zero and "
            "never learn. Use the train_val net as the target"
        )
    rows = [Row(x.name, x.params[0].shape, origins.get(x.name, "copied")) for x in graph.learned]
    return initialise(graph, given, plan.seed), rows


def _identity(graph: Graph, layer: Layer) -> list[np.ndarray]:
    """Weights that pass the input through. The ReLU above then changes nothing, provided that the
    input is already rectified."""
    below = [other.traits for other in graph.layers[: graph.layers.index(layer)]]
    changing = [traits for traits in below if not (traits.pools or traits.rearranges)]
    rectified = changing[-1].rectifies
    window, shape = layer.window, layer.params[0].shape
    if not (window and rectified and layer.inputs == layer.outputs and shape[0] == shape[1]):
        raise InputError(
            f"{graph.origin}: the new layer {layer.name} cannot be an identity. That takes a "
            "convolution after a ReLU, whose output has the shape of its input"
        )
    blobs = [np.zeros(param.shape, np.float32) for param in layer.params]
    blobs[0][:, :, shape[2] // 2, shape[3] // 2] = np.eye(shape[0])
    return blobs
