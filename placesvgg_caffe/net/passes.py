"""Passes from net to net."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..formats.schema import Message, clone
from ..runtime.errors import InputError
from . import messages
from .graph import Graph
from .layers import type_of


def for_inference(net: Message) -> Message:
    """A net in which an image's scores depend on that image alone. Deploy files that were cut
    from a training net often keep its dropout or batch statistics."""
    net = clone(net)
    for layer in net.layer:
        layer.ClearField("phase")
        layer.ClearField("propagate_down")  # which would cut a heat map off
        statistics = layer.batch_norm_param
        if statistics.HasField("use_global_stats") and not statistics.use_global_stats:
            statistics.ClearField("use_global_stats")
    return net


def as_stored(net: Message, weights: Mapping[str, Sequence[Any]]) -> Message:
    """With the settings that only the weights' own fork implied."""
    net = clone(net)
    for layer in net.layer:
        kind = type_of(layer)
        if kind.adapt and layer.name in weights:
            kind.adapt(kind.settings_of(layer), weights[layer.name])
    return net


def as_it_ran(net: Message) -> Message:
    """The layers of a snapshot, without the rules that chose them or the copies that Caffe put
    between them."""
    plain = clone(net)
    plain.ClearField("layer")
    if not (net.input_dim or net.input_shape):  # an old snapshot keeps only its inputs' names
        plain.ClearField("input")
    originals: dict[str, str] = {}
    for layer in net.layer:
        bottoms = [originals.get(name, name) for name in layer.bottom]
        if type_of(layer).copies and layer.name.endswith("_split") and bottoms:
            originals |= dict.fromkeys(layer.top, bottoms[0])
            continue
        plain.layer.append(layer)
        kept = plain.layer[-1]
        kept.bottom[:], kept.top[:] = bottoms, [originals.get(name, name) for name in layer.top]
        kept.ClearField("include")
        kept.ClearField("exclude")
    return plain


def as_deploy(graph: Graph) -> Message:
    """The message of a graph with one input, in the form that every Caffe reads."""
    (source,) = graph.sources
    net = messages.Net(name=graph.name, input=source.tops, input_dim=source.outputs[0])
    net.layer.extend(layer.spec for layer in graph.computed)
    return net


def rename_blob(net: Message, old: str, new: str) -> None:
    for names in (net.input, *(side for layer in net.layer for side in (layer.bottom, layer.top))):
        names[:] = [new if name == old else name for name in names]


def batch_norm_names(layer: str) -> tuple[str, str]:
    return f"{layer}_bn", f"{layer}_scale"


def with_batch_norm(net: Message, after: Collection[str]) -> Message:
    """With a BatchNorm and a Scale, both in place, after each of these layers."""
    longer = clone(net)
    longer.ClearField("layer")
    for layer in net.layer:
        longer.layer.append(layer)
        if layer.name in after:
            statistics, scale = batch_norm_names(layer.name)
            in_place = {"bottom": layer.top, "top": layer.top}
            longer.layer.add(name=statistics, type="BatchNorm", **in_place)
            longer.layer.add(name=scale, type="Scale", scale_param={"bias_term": True}, **in_place)
    return longer


def with_new_head(graph: Graph, classes: int) -> Message:
    """A graph that ends in its scores, with a last layer whose name its weights lack."""
    weighted = [layer for layer in graph.learned if layer.traits.multiplies]
    above = graph.layers[graph.layers.index(weighted[-1]) + 1 :] if weighted else []
    if len(weighted) < 2 or any(len(layer.bottoms) > 1 for layer in above):
        raise InputError(f"{graph.origin} must end in an InnerProduct or Convolution layer")
    net = as_deploy(graph)
    head, *rest = net.layer[-1 - len(above) :]
    head.name += "_new"
    old_classes, settings = weighted[-1].outputs[0][1], weighted[-1].kind.settings_of(head)
    settings.num_output = classes
    # Zeros, so that the first gradients do not disturb the layers below. But a ReLU above them
    # would pass no gradient on, and a normalisation would blow it up.
    is_plain = not any(layer.traits.flat_at_zero or layer.traits.normalises for layer in above)
    filler = {"type": "constant"} if is_plain else {"type": "gaussian", "std": 0.001}
    settings.weight_filler.CopyFrom(messages.Filler(**filler))
    settings.bias_filler.CopyFrom(messages.Filler(type="constant"))
    for layer, spec in zip(above, rest):
        if layer.params:  # which have a value for each class
            spec.name += "_new"
        if spec.batch_norm_param.use_global_stats:
            spec.batch_norm_param.ClearField("use_global_stats")
        dims = spec.reshape_param.shape.dim
        if dims:
            dims[:] = [classes if dim == old_classes else dim for dim in dims]
    return net


def with_svm_head(graph: Graph, blob: str, classes: int) -> Message:
    """The net up to a blob, then its L2 norm, a linear layer and a softmax, in stock layers."""
    net = as_deploy(graph.up_to(blob))
    taken = {name for layer in net.layer for name in (layer.name, *layer.top)}

    def add(name: str, kind: str, *bottoms: str, **settings: object) -> str:
        while name in taken:
            name += "_"
        net.layer.add(name=name, type=kind, bottom=bottoms, top=[name], **settings)
        return name

    squares = add(
        "l2_squares", "Reduction", blob, reduction_param={"operation": "SUMSQ", "axis": 1}
    )
    factor = add("l2_factor", "Power", squares, power_param={"power": -0.5, "shift": 1e-12})
    unit = add("l2_norm", "Scale", blob, factor, scale_param={"axis": 0})
    scores = add("svm", "InnerProduct", unit, inner_product_param={"num_output": classes})
    add("prob", "Softmax", scores)
    return net
