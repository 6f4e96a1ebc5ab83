"""A net as Caffe would set it up for one phase: its layers, blob shapes and parameters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from ..formats.schema import Message
from ..runtime.errors import InputError, some
from .layers.record import InStock, LayerType
from .missing import Missing, describe
from .shapes import Shape, show
from .traits import Traits
from .window import Window


@dataclass(frozen=True)
class Param:
    key: str  # the same in layers that share the parameter
    role: str
    shape: Shape
    filler: Message
    lr_mult: float
    decay_mult: float
    is_statistic: bool = False


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    kind: LayerType
    spec: Message
    traits: Traits
    bottoms: list[str]
    tops: list[str]
    inputs: list[Shape]
    outputs: list[Shape]
    params: list[Param]
    loss_weights: list[float]
    training: bool
    window: Window | None
    in_stock: InStock | None

    @property
    def settings(self) -> Message:
        return self.kind.settings_of(self.spec)

    @property
    def convolves(self) -> bool:
        return self.traits.multiplies and self.window is not None

    @property
    def work(self) -> int:
        """The multiplications for one image."""
        return self.traits.fan_in * prod(self.outputs[0][1:]) if self.traits.multiplies else 0

    @property
    def groups(self) -> int:
        """Of a layer that convolves."""
        return self.inputs[0][1] // self.params[0].shape[1]


@dataclass(frozen=True)
class Graph:
    name: str
    origin: str
    layers: list[Layer]
    # A net for the user's own Caffe may have both of these.
    missing: Sequence[Missing] = ()
    unchecked: Sequence[Message] = ()  # the layers whose shapes that leaves unknown

    def require_supported(self) -> None:
        if self.missing:
            raise InputError(describe(self.origin, self.missing))

    @property
    def specs(self) -> list[Message]:
        """In an order in which they can run: no checked layer reads from an unchecked one."""
        return [*(layer.spec for layer in self.layers), *self.unchecked]

    @property
    def learned(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.params]

    @property
    def sources(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.kind.source]

    @property
    def computed(self) -> list[Layer]:
        return [layer for layer in self.layers if not layer.kind.source]

    @property
    def types(self) -> dict[str, str]:
        return {layer.name: layer.kind.name for layer in self.learned}

    @property
    def params(self) -> list[Param]:
        """Each parameter once, in the order of a solver state's history."""
        first: dict[str, Param] = {}
        for layer in self.layers:
            for param in layer.params:
                first.setdefault(param.key, param)
        return list(first.values())

    @property
    def parameter_count(self) -> int:
        return sum(prod(param.shape) for param in self.params)

    @property
    def shapes(self) -> dict[str, Shape]:
        return {t: shape for layer in self.layers for t, shape in zip(layer.tops, layer.outputs)}

    @property
    def loss_weights(self) -> dict[str, float]:
        return {t: w for layer in self.layers for t, w in zip(layer.tops, layer.loss_weights) if w}

    @property
    def outputs(self) -> list[str]:
        """The blobs that no layer reads, in the order of Caffe's log."""
        unread: set[str] = set()
        for layer in self.layers:
            unread -= set(layer.bottoms)
            unread |= set(layer.spec.top)
        return sorted(unread)

    def table(self) -> list[list[str]]:
        """A header, and each layer's name, type, output shape and parameter count."""
        rows = [["Layer", "Type", "Output", "Parameters"]]
        for layer in self.layers:
            count = sum(prod(param.shape) for param in layer.params)
            output = ", ".join(map(show, layer.outputs))
            rows.append([layer.name, layer.kind.name, output, f"{count:,}" if count else ""])
        return rows

    def label_limits(self, blob: str) -> Iterator[tuple[Layer, int, int | None]]:
        """Each layer that reads a source's `blob` as labels, its class count and the label that
        it ignores."""
        for layer in self.computed:
            if blob in layer.tops:  # they are no longer the source's
                return
            labels = layer.traits.labels
            if labels and layer.bottoms[1] == blob:
                yield layer, layer.inputs[0][labels.axis], labels.ignored

    def up_to(self, blob: str) -> "Graph":
        """Only the layers that the last value of `blob` depends on."""
        if blob not in self.shapes:
            known = some(list(self.shapes)[::-1], 12)
            raise InputError(f"{self.origin} has no blob {blob}; from the end it has {known}")
        needed, kept = {blob}, []
        for layer in reversed(self.layers):
            if needed & set(layer.tops):
                needed -= set(layer.tops)
                needed |= set(layer.bottoms)
                kept.append(layer)
        return replace(self, layers=kept[::-1])


def is_handed_on(layers: Sequence[Layer], index: int) -> bool:
    """Whether what the layer at `index` writes is seen by the next layer and by nothing else."""
    if index + 1 >= len(layers):
        return False
    layer, reader = layers[index : index + 2]
    if len(layer.tops) != 1 or reader.bottoms != layer.tops or layer.loss_weights[0]:
        return False
    if reader.tops == layer.tops:  # it is overwritten
        return True
    return not any(layer.tops[0] in later.bottoms for later in layers[index + 2 :])
