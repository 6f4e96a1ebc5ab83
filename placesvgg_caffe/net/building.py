"""From a net's message to its graph, with the checks that Caffe makes and some that it omits."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod

from ..formats.schema import Message, choice
from ..runtime.errors import InputError, Unsupported, some
from . import messages
from .graph import Graph, Layer, Param
from .layers import foreign_type, type_of
from .layers.record import Blob, Given, LayerType, Setup
from .missing import Missing, missing_fields, missing_in
from .shapes import Shape, show

BLOB_LIMIT = 2**31 - 1  # values in one blob, as in Caffe

# Given a data layer and whether it trains, the shapes of one record. An image's label has none.
DataShape = Callable[[Message, bool], list[Shape]]


@dataclass(frozen=True)
class Observed:
    """The shapes that a Caffe gave a net when it set it up."""

    blobs: Mapping[str, Shape]
    params: Mapping[str, Sequence[Shape]]


def _no_data(spec: Message, training: bool) -> list[Shape]:
    raise InputError("this is a training net; a deploy net, with an input, is needed here")


def build_graph(
    net: Message, origin: str, state: Message | None = None, data_shape: DataShape = _no_data
) -> Graph:
    """Set `net` up under `state`, which is the TEST phase by default."""
    graph = build_partly(net, origin, state, data_shape)
    graph.require_supported()
    return graph


def build_partly(
    net: Message,
    origin: str,
    state: Message | None = None,
    data_shape: DataShape = _no_data,
    observed: Observed | None = None,
) -> Graph:
    """As much of it as can be. What a Caffe has `observed` fills the gaps."""
    if state is None:
        state = messages.State(level=net.state.level, stage=net.state.stage)
    so_far = _SoFar(data_shape, observed)
    so_far.missing += missing_fields(messages.Net(foreign=net.foreign))
    for spec in layers_under(net, origin, state):
        training = choice(spec if spec.HasField("phase") else state, "phase") == "TRAIN"
        try:
            so_far.take(spec, training)
        except InputError as error:
            raise InputError(f"{origin}: layer {spec.name}: {error}") from None
    if not (so_far.layers or so_far.missing):
        raise InputError(f"{origin} has no layers in the {choice(state, 'phase')} phase")
    return Graph(net.name, origin, so_far.layers, so_far.missing, so_far.unchecked)


def layers_under(net: Message, origin: str, state: Message) -> list[Message]:
    """Those that their rules include, after a layer for any inputs of the net itself."""
    for spec in net.layer:
        if spec.include and spec.exclude:
            raise InputError(f"{origin}: layer {spec.name}: it has both include and exclude rules")
    return [*_net_inputs(net, origin), *(spec for spec in net.layer if _is_included(spec, state))]


class _SoFar:
    """The layers that are set up, against which the next one is checked."""

    def __init__(self, data_shape: DataShape, observed: Observed | None) -> None:
        self.layers: list[Layer] = []
        self.missing: list[Missing] = []
        self.unchecked: list[Message] = []
        self._data_shape, self._observed = data_shape, observed
        self._shapes: dict[str, Shape] = {}
        self._unknown: set[str] = set()  # blobs
        self._read: set[str] = set()
        self._learned: set[str] = set()
        self._param_shapes: dict[str, Shape] = {}

    def take(self, spec: Message, training: bool) -> None:
        missing = missing_in(spec)
        self.missing += missing
        layer = None
        if self._unknown.isdisjoint(spec.bottom):
            inputs = self._inputs_of(spec)
            layer = None if missing else self._built(spec, inputs, training)
            if self._observed and not layer:
                layer = _as_observed(spec, inputs, self._observed)
        if layer:
            self._add(layer)
        else:
            self.unchecked.append(spec)
            self._unknown.update(spec.top)

    def _built(self, spec: Message, inputs: list[Shape], training: bool) -> Layer | None:
        try:
            layer = build_layer(spec, inputs, training, self._data_shape)
            if layer.params and layer.name in self._learned:
                raise Unsupported("the same name for two layers with weights")
        except Unsupported as error:
            self.missing.append(Missing(str(error), spec.name))
            return None
        return layer

    def _inputs_of(self, spec: Message) -> list[Shape]:
        if absent := [bottom for bottom in spec.bottom if bottom not in self._shapes]:
            raise InputError(f"no earlier layer writes its bottom {some(absent)}")
        return [self._shapes[bottom] for bottom in spec.bottom]

    def _add(self, layer: Layer) -> None:
        for index, top in enumerate(layer.tops):
            in_place = layer.bottoms[index : index + 1] == [top]
            if top in self._shapes and not in_place:
                raise InputError(f"an earlier layer already writes its top {top}")
            if in_place and top in self._read:
                raise InputError(f"it overwrites {top}, which an earlier layer also reads")
        if layer.params:
            self._learned.add(layer.name)
        for param in layer.params:
            if self._param_shapes.setdefault(param.key, param.shape) != param.shape:
                raise InputError(f"its shared parameter {param.key} has two shapes")
        self._read |= set(layer.bottoms) - set(layer.tops)
        self._shapes.update(zip(layer.tops, layer.outputs))
        self.layers.append(layer)


def _net_inputs(net: Message, origin: str) -> list[Message]:
    if not net.input:
        return []
    dims = [net.input_dim[i : i + 4] for i in range(0, len(net.input_dim), 4)]
    shapes = [*net.input_shape, *({"dim": dim} for dim in dims)]
    if len(shapes) != len(net.input) or len(net.input_dim) % 4:
        raise InputError(f"{origin}: each input needs one input_shape or four input_dim lines")
    return [
        messages.Layer(name="input", type="Input", top=net.input, input_param={"shape": shapes})
    ]


def _is_included(spec: Message, state: Message) -> bool:
    def holds(rule: Message) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == state.phase)
            and (not rule.HasField("min_level") or state.level >= rule.min_level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(rule.stage) <= set(state.stage)
            and not set(rule.not_stage) & set(state.stage)
        )

    return any(map(holds, spec.include)) if spec.include else not any(map(holds, spec.exclude))


def _as_observed(spec: Message, inputs: list[Shape], observed: Observed) -> Layer:
    """A known type with unknown fields keeps its traits, if it has the shapes that Caffe's has."""
    outputs = [observed.blobs[top] for top in spec.top]
    shapes = list(observed.params.get(spec.name, ()))
    with suppress(InputError):
        layer = build_layer(spec, inputs, training=False)
        if layer.outputs == outputs and [param.shape for param in layer.params] == shapes:
            return layer
    setup = Setup(outputs, blobs=[Blob(f"blob{n}", shape, {}) for n, shape in enumerate(shapes)])
    return build_layer(
        spec, inputs, False, kind=replace(foreign_type(spec), set_up=lambda _: setup)
    )


def build_layer(
    spec: Message,
    inputs: list[Shape],
    training: bool,
    data_shape: DataShape = _no_data,
    kind: LayerType | None = None,
) -> Layer:
    kind = kind or type_of(spec)
    fewest, most = kind.bottoms
    if not fewest <= len(inputs) <= most:
        raise Unsupported(f"{kind.name} with {len(inputs)} bottoms")
    given = data_shape(spec, training) if kind.reads_data else inputs
    setup = kind.set_up(Given(spec, kind.settings_of(spec), given, training))
    tops = list(spec.top)
    if kind.is_loss and not tops:
        tops = [f"(loss of {spec.name})"]
    _require_fit(spec, tops, setup)
    return Layer(
        name=spec.name,
        kind=kind,
        spec=spec,
        traits=setup.traits,
        bottoms=list(spec.bottom),
        tops=tops,
        inputs=inputs,
        outputs=setup.outputs,
        params=_params(spec, setup),
        loss_weights=list(spec.loss_weight) or [float(kind.is_loss)] * len(tops),
        training=training,
        window=setup.window,
        in_stock=setup.in_stock,
    )


def _require_fit(spec: Message, tops: list[str], setup: Setup) -> None:
    if len(tops) != len(setup.outputs):
        raise Unsupported(f"{spec.type} with {len(tops)} tops instead of {len(setup.outputs)}")
    for shape in [*setup.outputs, *(blob.shape for blob in setup.blobs)]:
        if min(shape, default=1) < 1 or prod(shape) > BLOB_LIMIT:
            raise InputError(f"a blob must hold 1 to {BLOB_LIMIT:,} values, not {show(shape)}")
    for field, count in (("loss_weight", len(tops)), ("propagate_down", len(spec.bottom))):
        if len(getattr(spec, field)) not in (0, count):
            raise InputError(f"{field} must be given {count} times or not at all")
    if len(spec.param) > len(setup.blobs):
        raise InputError(f"it has {len(spec.param)} param blocks for {len(setup.blobs)} blobs")


def _params(spec: Message, setup: Setup) -> list[Param]:
    params = []
    for index, blob in enumerate(setup.blobs):
        stated = spec.param[index] if index < len(spec.param) else messages.Param()
        key = stated.name or f"{spec.name}[{index}]"
        filler = messages.Filler(**blob.filler) if isinstance(blob.filler, dict) else blob.filler
        fixed = 0.0 if blob.is_statistic else blob.multiplier
        rate, decay = (stated.lr_mult, stated.decay_mult) if fixed is None else (fixed, fixed)
        params.append(Param(key, blob.role, blob.shape, filler, rate, decay, blob.is_statistic))
    return params
