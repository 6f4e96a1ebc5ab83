"""The deploy net inside any net: a train_val, the layers of a snapshot, or a deploy net itself.

It goes by the wiring alone, so what it leaves out may be of any type.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import count

from ..formats.schema import Message, clone
from ..runtime.errors import InputError
from . import messages
from .building import build_layer, layers_under
from .layers import type_of
from .layers.sources import for_each_top
from .missing import Missing, describe, missing_fields, missing_in
from .shapes import Shape

_USUAL_BATCH = 10  # one image's views


@dataclass(frozen=True)
class Deployable:
    """A net that lacks only the shape of its input."""

    body: Message  # without any source
    origin: str
    input: str
    source: Message | None  # the layer that wrote the input when testing
    training_source: Message | None
    training_layers: list[Message]

    @property
    def missing(self) -> list[Missing]:
        own = missing_fields(messages.Net(foreign=self.body.foreign))
        return [*own, *(item for spec in self.body.layer for item in missing_in(spec))]

    @property
    def stated_shape(self) -> Shape | None:
        """Unless it depends on data."""
        if not self.source or type_of(self.source).source not in ("caller", "filler"):
            return None
        try:
            layer = build_layer(self.source, [], training=False)
        except InputError as error:
            raise InputError(f"{self.origin}: layer {self.source.name}: {error}") from None
        return layer.outputs[layer.tops.index(self.input)]

    def with_input(self, image: Shape) -> Message:
        """For any number of C x H x W images, in the form of input that every Caffe reads."""
        net, stated = clone(self.body), self.stated_shape
        net.input.append(self.input)
        net.input_dim.extend([stated[0] if stated else _USUAL_BATCH, *image])
        settings = self.source and type_of(self.source).settings_of(self.source)
        batch = stated[0] if stated else getattr(settings, "batch_size", None)
        for layer in net.layer:
            dims = layer.reshape_param.shape.dim
            if dims[:1] == [batch] and layer.reshape_param.axis == 0:
                dims[0] = 0
        return net


def find_deploy(net: Message, origin: str, learned: Collection[str]) -> Deployable:
    """`learned` names the layers that have weights."""
    layers = layers_under(net, origin, _scoring_state(net))
    # A net may have its data layer in another phase or stage only.
    sources = [layer for layer in (*net.layer, *layers) if not layer.bottom]
    computed = [layer for layer in layers if layer.bottom]
    if not computed:
        unknown = missing_fields(net)
        raise InputError(
            describe(origin, unknown) if unknown else f"{origin} has no layers to score with"
        )
    roots = [top for layer in sources for top in layer.top] or computed[0].bottom[:1]
    image = _most_used(roots, computed)
    constants = {
        top: layer
        for layer in layers
        for top in layer.top
        if type_of(layer).source == "filler" and top != image
    }
    kept, dropped = _apart_from_labels(computed, set(roots) - {image, *constants})
    if needed := [x.name for x in dropped if x.name in learned and not type_of(x).is_loss]:
        missing = [item for spec in computed for item in missing_in(spec)]
        second = Missing("an input beside the image", needed[0])
        raise InputError(describe(origin, [*missing, second], advises=False))
    if any(type_of(layer).is_loss for layer in dropped):
        kept = _main_heads(kept, dropped, learned)
    body = messages.Net(name=net.name, foreign=net.foreign)
    for layer in kept:
        for name in [bottom for bottom in layer.bottom if bottom in constants]:
            body.layer.extend(_constant(constants.pop(name), name, image, origin))
        body.layer.append(layer)
    for layer in body.layer:
        layer.ClearField("include")
        layer.ClearField("exclude")
    writers = [layer for layer in sources if image in layer.top]
    training = layers_under(net, origin, messages.State(phase="TRAIN"))
    trains_on = next((layer for layer in training if not layer.bottom and layer in writers), None)
    return Deployable(body, origin, image, (writers or [None])[-1], trains_on, training)


def image_source(layers: Sequence[Message]) -> Message | None:
    """Of a net's sources, the one that most of it depends on."""
    sources = {top: layer for layer in layers if not layer.bottom for top in layer.top}
    return sources[_most_used(list(sources), layers)] if sources else None


def _scoring_state(net: Message) -> Message:
    """A net that serves every purpose has a stage for each."""
    rules = [rule for layer in net.layer for rule in (*layer.include, *layer.exclude)]
    named = {stage for rule in rules for stage in (*rule.stage, *rule.not_stage)}
    stages = ["deploy"] if "deploy" in named and not net.state.stage else net.state.stage
    return messages.State(level=net.state.level, stage=stages)


def _most_used(roots: Sequence[str], layers: Sequence[Message]) -> str:
    def dependants(root: str) -> int:
        follows, total = {root}, 0
        for layer in layers:
            if follows.intersection(layer.bottom):
                follows.update(layer.top)
                total += 1
            elif layer.bottom:
                follows.difference_update(layer.top)
        return total

    return max(dict.fromkeys(roots), key=dependants)


def _apart_from_labels(
    layers: Iterable[Message], labels: set[str]
) -> tuple[list[Message], list[Message]]:
    """The layers that need only the image, and the others."""
    kept, dropped = [], []
    for layer in layers:
        kind = type_of(layer)
        compares = kind.is_loss or (kind.only_reports and len(layer.bottom) > 1)
        if compares or labels.intersection(layer.bottom):
            labels.update(layer.top)
            dropped.append(layer)
        else:
            labels.difference_update(layer.top)
            kept.append(layer)
    return kept, dropped


def _needed_for(blobs: Iterable[str], layers: Sequence[Message]) -> list[Message]:
    wanted, needed = set(blobs), []
    for layer in reversed(layers):
        if wanted.intersection(layer.top):
            wanted.update(layer.bottom)
            needed.append(layer)
    return needed[::-1]


def _main_heads(
    kept: list[Message], dropped: list[Message], learned: Collection[str]
) -> list[Message]:
    """The layers below the main scores, and then what their loss would have made of those. The main
    ones have an Accuracy, then the heaviest loss, then the most layers below them."""
    written = {top for layer in kept for top in layer.top}
    readers = [layer for layer in dropped if layer.bottom[0] in written]
    classifying = [x for x in readers if type_of(x).applies or type_of(x).only_reports]
    # Scores before and after their softmax are one head: they have the same weights below them.
    heads: dict[frozenset[str], list[Message]] = {}
    for reader in classifying or readers:
        below = frozenset(x.name for x in _needed_for(reader.bottom[:1], kept) if x.name in learned)
        heads.setdefault(below, []).append(reader)
    if not heads:
        return kept

    def rank(below: frozenset[str]) -> tuple[bool, float, int]:
        weights = [(*x.loss_weight, 1.0)[0] for x in heads[below] if type_of(x).is_loss]
        is_measured = any(type_of(reader).only_reports for reader in heads[below])
        return is_measured, max(weights, default=1.0), len(below)

    best = max(map(rank, heads))
    main = [reader.bottom[0] for below in heads if rank(below) == best for reader in heads[below]]
    layers = _needed_for(main, kept)
    taken = {name for layer in layers for name in (layer.name, *layer.top)}
    for loss in classifying:
        blob, applies = loss.bottom[0], type_of(loss).applies
        is_last = not any(blob in x.bottom and blob not in x.top for x in layers)
        if applies and blob in main and is_last:
            name = next(n for n in (f"prob{i or ''}" for i in count()) if n not in taken)
            layers.append(messages.Layer(name=name, type=applies, bottom=[blob], top=[name]))
            if loss.softmax_param.HasField("axis"):
                layers[-1].softmax_param.axis = loss.softmax_param.axis
            taken.add(name)
    return layers


def _constant(dummy: Message, top: str, image: str, origin: str) -> list[Message]:
    """Layers that give a DummyData's top, but with as many rows as there are images."""
    place, tops = list(dummy.top).index(top), len(dummy.top)
    shape = build_layer(dummy, [], training=False).outputs[place]
    fillers = dummy.dummy_data_param.data_filler or [messages.Filler()]
    filler = for_each_top(fillers, tops, "data_filler")[place]
    if filler.type != "constant":
        raise InputError(f"{origin}: layer {dummy.name} would add random values to each image")
    steps = [
        {"type": "Reduction", "reduction_param": {"axis": 1}},
        {"type": "Power", "power_param": {"scale": 0, "shift": filler.value}},
        {"type": "Reshape", "reshape_param": {"shape": {"dim": [0, *[1] * len(shape[1:])]}}},
        *(
            {"type": "Tile", "tile_param": {"axis": axis, "tiles": shape[axis]}}
            for axis in reversed(range(1, len(shape)))
        ),
    ]
    names = [image, *(f"{top}.{number}" for number in range(1, len(steps))), top]
    return [
        messages.Layer(name=name, bottom=[below], top=[name], **step)
        for below, name, step in zip(names, names[1:], steps)
    ]
