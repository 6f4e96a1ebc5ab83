"""A trained deploy net, made ready for fine-tuning on other classes."""

from collections import Counter

from ..formats.schema import Message
from ..net.graph import Graph
from ..net.passes import with_new_head, with_svm_head
from ..net.scores import before_probabilities
from .nets import PROBABILITIES, set_rate

_LEARNING_SHARE = 1 / 3  # of a net's work, from its top


def _shares_weights(spec: Message, net: Message) -> bool:
    names = Counter(param.name for layer in net.layer for param in layer.param if param.name)
    return any(names[param.name] > 1 for param in spec.param)


def with_new_classes(graph: Graph, output: str, classes: int) -> Message:
    """With a fresh last layer, and all but the first one learning."""
    graph = before_probabilities(graph, output)
    net = with_new_head(graph, classes)
    pairs = zip(graph.computed, net.layer)
    first, *middle, head = [spec for layer, spec in pairs if layer.traits.multiplies]
    # The first layer's weights are tied to the input's scale, at which any usual rate may wreck
    # them. Its edge detectors suit every task, so it stays as it is.
    for spec in (first, *middle):
        if not _shares_weights(spec, net):
            set_rate(spec, 0 if spec is first else 1)
    set_rate(head, 10)
    scores = net.layer[-1].top[:1]
    net.layer.add(name=PROBABILITIES, type="Softmax", bottom=scores, top=[PROBABILITIES])
    return net


def first_to_learn(graph: Graph) -> int:
    """The position of the lowest layer that learns below an SVM. Those under it then need no
    gradients and keep no activations, and a few photographs could not improve them."""
    layers, total = graph.computed, sum(layer.work for layer in graph.computed)
    multiplying = [index for index, layer in enumerate(layers) if layer.traits.multiplies]
    first, work = len(layers), 0
    for index in reversed(multiplying[1:]):
        if work >= _LEARNING_SHARE * total:
            break
        first, work = index, work + layers[index].work
    return first


def with_svm(graph: Graph, blob: str, classes: int) -> Message:
    """With the head of `transfer`. Its statistics stay as they are, since the SVM was fitted to
    what they give."""
    graph = graph.up_to(blob)
    net, first = with_svm_head(graph, blob, classes), first_to_learn(graph)
    for index, (layer, spec) in enumerate(zip(graph.computed, net.layer)):
        if not layer.params or _shares_weights(spec, net):
            continue
        spec.ClearField("param")
        for param in layer.params:
            learns = index >= first and not param.is_statistic
            spec.param.add(lr_mult=learns, decay_mult=learns and param.role == "weight")
        if any(param.is_statistic for param in layer.params):
            spec.batch_norm_param.use_global_stats = True
    set_rate(net.layer[-2], 10)
    return net
