"""A net as Caffe would set it up for one phase: its layers, blob shapes and parameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod

from ..runtime.errors import InputError, some
from . import schema
from .schema import Message, choice
from .shapes import RULES, Inferred, Shape, class_axis, show
from .window import Window

DATA_TYPES = ("Data", "ImageData")
SOURCE_TYPES = ("Input", *DATA_TYPES)
BLOB_LIMIT = 2**31 - 1  # values in one blob, as in Caffe

# Given a data layer, the C x H x W of what it emits.
DataShape = Callable[[Message], Shape]


@dataclass(frozen=True)
class Param:
    key: str  # the same in layers that share the parameter
    shape: Shape
    filler: Message
    lr_mult: float
    decay_mult: float


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    type: str
    spec: Message
    bottoms: list[str]
    tops: list[str]
    inputs: list[Shape]
    outputs: list[Shape]
    params: list[Param]
    loss_weights: list[float]
    training: bool
    window: Window | None


@dataclass(frozen=True)
class Graph:
    name: str
    origin: str
    layers: list[Layer]

    @property
    def learned(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.params]

    @property
    def sources(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.type in SOURCE_TYPES]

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
            unread = unread - set(layer.bottoms) | set(layer.spec.top)
        return sorted(unread)

    def table(self) -> list[list[str]]:
        """A header, and each layer's name, type, output shape and parameter count."""
        rows = [["Layer", "Type", "Output", "Parameters"]]
        for layer in self.layers:
            count = sum(prod(param.shape) for param in layer.params)
            output = ", ".join(map(show, layer.outputs))
            rows.append([layer.name, layer.type, output, f"{count:,}" if count else ""])
        return rows

    def label_limits(self, blob: str) -> Iterator[tuple[Layer, int, int | None]]:
        """Each layer that reads `blob` as labels, its class count and the label it ignores."""
        for layer in self.layers:
            if layer.type in ("SoftmaxWithLoss", "Accuracy") and layer.bottoms[1] == blob:
                classes = layer.inputs[0][class_axis(layer.spec, layer.inputs[0])]
                yield layer, classes, ignored_label(layer.spec)

    def up_to(self, blob: str) -> "Graph":
        """Only the layers that the last value of `blob` depends on."""
        if blob not in self.shapes:
            known = some(list(self.shapes)[::-1], 12)
            raise InputError(f"{self.origin} has no blob {blob}; from the end it has {known}")
        needed, kept = {blob}, []
        for layer in reversed(self.layers):
            if needed & set(layer.tops):
                needed = needed - set(layer.tops) | set(layer.bottoms)
                kept.append(layer)
        return replace(self, layers=kept[::-1])


def ignored_label(spec: Message) -> int | None:
    param = spec.accuracy_param if spec.type == "Accuracy" else spec.loss_param
    return param.ignore_label if param.HasField("ignore_label") else None


def data_param(spec: Message) -> Message:
    return spec.data_param if spec.type == "Data" else spec.image_data_param


def _no_data(spec: Message) -> Shape:
    raise InputError("this is a training net; a deploy net, with an input, is needed here")


def build_graph(
    net: Message, origin: str, state: Message | None = None, data_shape: DataShape = _no_data
) -> Graph:
    """Set `net` up under `state`, which is the TEST phase by default."""
    state = (
        state if state is not None else schema.State(level=net.state.level, stage=net.state.stage)
    )
    layers: list[Layer] = []
    shapes: dict[str, Shape] = {}
    read: set[str] = set()
    owners: dict[str, Shape] = {}
    for spec in [*_net_inputs(net, origin), *net.layer]:
        try:
            if not _included(spec, state):
                continue
            layer = _build_layer(spec, shapes, state, data_shape)
            for index, top in enumerate(layer.tops):
                in_place = layer.bottoms[index : index + 1] == [top]
                if top in shapes and not in_place:
                    raise InputError(f"an earlier layer already writes its top {top}")
                if in_place and top in read:
                    raise InputError(f"it overwrites {top}, which an earlier layer also reads")
            if layer.params and any(other.params and other.name == spec.name for other in layers):
                raise InputError("another layer with weights has the same name")
            for param in layer.params:
                if owners.setdefault(param.key, param.shape) != param.shape:
                    raise InputError(f"its shared parameter {param.key} has two shapes")
        except InputError as error:
            raise InputError(f"{origin}: layer {spec.name}: {error}") from None
        read |= set(layer.bottoms) - set(layer.tops)
        shapes.update(zip(layer.tops, layer.outputs))
        layers.append(layer)
    if not layers:
        raise InputError(f"{origin} has no layers in the {choice(state, 'phase')} phase")
    return Graph(net.name, origin, layers)


def _net_inputs(net: Message, origin: str) -> list[Message]:
    if not net.input:
        return []
    dims = [net.input_dim[i : i + 4] for i in range(0, len(net.input_dim), 4)]
    shapes = [*net.input_shape, *({"dim": dim} for dim in dims)]
    if len(shapes) != len(net.input) or len(net.input_dim) % 4:
        raise InputError(f"{origin}: each input needs one input_shape or four input_dim lines")
    return [schema.Layer(name="input", type="Input", top=net.input, input_param={"shape": shapes})]


def _included(spec: Message, state: Message) -> bool:
    def holds(rule: Message) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == state.phase)
            and (not rule.HasField("min_level") or state.level >= rule.min_level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(rule.stage) <= set(state.stage)
            and not set(rule.not_stage) & set(state.stage)
        )

    if spec.include and spec.exclude:
        raise InputError("it has both include and exclude rules")
    return any(map(holds, spec.include)) if spec.include else not any(map(holds, spec.exclude))


def _infer(spec: Message, inputs: list[Shape], data_shape: DataShape) -> Inferred:
    if spec.type == "Input":
        shapes = [tuple(shape.dim) for shape in spec.input_param.shape]
        return Inferred(shapes * len(spec.top) if len(shapes) == 1 else shapes)
    if spec.type in DATA_TYPES:
        batch = data_param(spec).batch_size
        if not batch:
            raise InputError("batch_size is missing or zero")
        return Inferred([(batch, *data_shape(spec)), (batch,)][: max(1, len(spec.top))])
    fewest, most, rule = RULES[spec.type]
    if not fewest <= len(inputs) <= most:
        raise InputError(f"{spec.type} cannot take {len(inputs)} bottoms")
    return rule(spec, inputs)


def _build_layer(
    spec: Message, shapes: dict[str, Shape], state: Message, data_shape: DataShape
) -> Layer:
    if spec.type not in RULES and spec.type not in SOURCE_TYPES:
        known = ", ".join(sorted([*RULES, *SOURCE_TYPES]))
        raise InputError(f"the layer type '{spec.type}' is not supported. Supported: {known}")
    if missing := [bottom for bottom in spec.bottom if bottom not in shapes]:
        raise InputError(f"no earlier layer writes its bottom {some(missing)}")
    inputs = [shapes[bottom] for bottom in spec.bottom]
    inferred = _infer(spec, inputs, data_shape)
    is_loss = spec.type.endswith("Loss")
    tops = list(spec.top) or [f"(loss of {spec.name})"] * is_loss
    if len(tops) != len(inferred.outputs):
        raise InputError(f"it has {len(tops)} tops; {len(inferred.outputs)} expected")
    for shape in [*inferred.outputs, *(shape for shape, _ in inferred.params)]:
        if min(shape, default=1) < 1 or prod(shape) > BLOB_LIMIT:
            raise InputError(f"a blob must hold 1 to {BLOB_LIMIT:,} values, not {show(shape)}")
    for field, count in (("loss_weight", len(tops)), ("propagate_down", len(inputs))):
        if len(getattr(spec, field)) not in (0, count):
            raise InputError(f"{field} must be given {count} times or not at all")
    return Layer(
        name=spec.name,
        type=spec.type,
        spec=spec,
        bottoms=list(spec.bottom),
        tops=tops,
        inputs=inputs,
        outputs=inferred.outputs,
        params=_params(spec, inferred),
        loss_weights=list(spec.loss_weight) or [float(is_loss)] * len(tops),
        training=choice(spec if spec.HasField("phase") else state, "phase") == "TRAIN",
        window=inferred.window,
    )


def _params(spec: Message, inferred: Inferred) -> list[Param]:
    if len(spec.param) > len(inferred.params):
        raise InputError(f"it has {len(spec.param)} param blocks for {len(inferred.params)} blobs")
    params = []
    for index, (shape, filler) in enumerate(inferred.params):
        given = spec.param[index] if index < len(spec.param) else schema.Param()
        # BatchNorm's blobs are running sums, which the solver must leave alone.
        lr_mult = 0.0 if spec.type == "BatchNorm" else given.lr_mult
        key = given.name or f"{spec.name}[{index}]"
        params.append(Param(key, shape, filler, lr_mult, given.decay_mult))
    return params
