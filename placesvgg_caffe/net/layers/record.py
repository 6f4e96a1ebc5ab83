"""The record of a layer type, and what it answers when a layer is set up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ...formats.schema import Message
from ...runtime.errors import InputError, Unsupported
from ..shapes import Shape
from ..traits import Traits
from ..window import Window

MANY = 1 << 30

Source = Literal["caller", "filler", "database", "list", "tables", "foreign"]


@dataclass(frozen=True)
class Given:
    """A layer as its net presents it."""

    spec: Message
    settings: Message  # the type's own block of the spec, such as convolution_param
    inputs: list[Shape]  # for a data layer, the shapes of one record
    training: bool


@dataclass(frozen=True)
class Blob:
    """One of a layer's parameters."""

    role: str  # its name in the PyTorch module
    shape: Shape
    filler: Message  # a Filler, or its fields as a dict
    is_statistic: bool = False  # gathered in the forward pass, and never learned
    multiplier: float | None = None  # of its rate and its decay, whatever `param` says


@dataclass(frozen=True)
class Part:
    """One of the stock layers that together stand for a fork's layer. The last gives its top."""

    name: str  # that of its top too. One part has none, and takes the layer's name
    type: str
    bottoms: Sequence[int | str]  # the layer's own by position, or earlier parts' tops
    settings: Message = None  # or its fields as a dict
    blobs: Sequence[Any] = ()
    param: Sequence[Message] = ()
    tops: Sequence[str] = ()  # if it has several


# Given a layer's blobs, the layers of Caffe 1.0 that compute the same in the TEST phase.
InStock = Callable[[Sequence[Any]], list[Part]]


@dataclass(frozen=True)
class Setup:
    outputs: list[Shape]
    traits: Traits = Traits()
    blobs: Sequence[Blob] = ()
    window: Window | None = None
    in_stock: InStock | None = None  # None if Caffe 1.0 has it as it is


@dataclass(frozen=True)
class LayerType:
    name: str
    set_up: Callable[[Given], Setup]  # raises InputError for what it cannot honour
    block: str | None = None  # the layer's field that holds its settings
    fields: str = ""  # of that block, as in formats/fields.py; none if it is declared elsewhere
    enums: Mapping[str, str] = field(default_factory=dict)
    bottoms: tuple[int, int] = (1, 1)  # the fewest and the most
    source: Source | None = None  # where its tops come from
    is_loss: bool = False
    applies: str | None = None  # the layer type that a loss first puts its scores through
    only_reports: bool = False  # on scores; it has no effect on training
    copies: bool = False  # its tops are its bottom
    # For a type that forks store in different ways: edits the settings to suit a file's blobs.
    adapt: Callable[[Message, Sequence[Any]], None] | None = None
    # And gives those blobs in the order and shapes of its set-up.
    arrange: Callable[[list[Any]], list[Any]] = list

    @property
    def reads_data(self) -> bool:
        return self.source in ("database", "list", "tables")

    def settings_of(self, spec: Message) -> Message:
        return getattr(spec, self.block) if self.block else None


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def support(condition: object, what: str) -> None:
    if not condition:
        raise Unsupported(what)


def elementwise(given: Given) -> Setup:
    return Setup(given.inputs)
