"""The record of a layer type, and what it answers when a layer is set up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ...formats.schema import Message
from ...runtime.errors import InputError
from ..shapes import Shape
from ..traits import Traits
from ..window import Window

MANY = 1 << 30


@dataclass(frozen=True)
class Given:
    """A layer as its net presents it."""

    spec: Message
    settings: Message  # the type's own block of the spec, such as convolution_param
    inputs: list[Shape]  # for a data layer, the C x H x W of its images
    training: bool


@dataclass(frozen=True)
class Blob:
    """One of a layer's parameters."""

    role: str  # its name in the PyTorch module
    shape: Shape
    filler: Message  # a Filler, or its fields as a dict


@dataclass(frozen=True)
class Setup:
    outputs: list[Shape]
    traits: Traits = Traits()
    blobs: Sequence[Blob] = ()
    window: Window | None = None


@dataclass(frozen=True)
class LayerType:
    name: str
    set_up: Callable[[Given], Setup]  # raises InputError for what it cannot honour
    block: str | None = None  # the layer's field that holds its settings
    fields: str = ""  # of that block, as in formats/fields.py; none if it is declared elsewhere
    enums: Mapping[str, str] = field(default_factory=dict)
    bottoms: tuple[int, int] = (1, 1)  # the fewest and the most
    source: Literal["caller", "database", "list"] | None = None  # where its tops come from
    is_loss: bool = False

    @property
    def reads_data(self) -> bool:
        return self.source not in (None, "caller")

    def settings_of(self, spec: Message) -> Message:
        return getattr(spec, self.block) if self.block else None


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def elementwise(given: Given) -> Setup:
    return Setup(given.inputs)
