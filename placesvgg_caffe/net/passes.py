"""Passes from net to net."""

from collections.abc import Collection

from ..formats.schema import Message, clone
from ..runtime.errors import InputError
from . import messages
from .graph import Graph
from .scores import before_probabilities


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


def with_new_head(graph: Graph, output: str, classes: int) -> Message:
    """The net up to its scores, with a last layer whose name its weights lack."""
    graph = before_probabilities(graph, output)
    weighted = [layer for layer in graph.learned if layer.traits.multiplies]
    if len(weighted) < 2 or graph.learned[-1] is not weighted[-1]:
        raise InputError(f"{graph.origin} must end in an InnerProduct or Convolution layer")
    net = as_deploy(graph)
    head = net.layer[graph.computed.index(weighted[-1])]
    head.name += "_new"
    settings = weighted[-1].kind.settings_of(head)
    settings.num_output = classes
    # Zeros, so that the first gradients do not disturb the layers below.
    settings.weight_filler.CopyFrom(messages.Filler(type="constant"))
    settings.bias_filler.CopyFrom(messages.Filler(type="constant"))
    return net
