"""Which engine runs a job, and on what."""

from dataclasses import dataclass
from typing import Literal

from ..formats.dialects import Dialect
from ..runtime.errors import InputError

ENGINES = ("torch", "caffe")
PRECISIONS = ("fp32", "bf16")

# Their numbers, of which there are none for the CPU; or None, for no preference.
Gpus = tuple[int, ...] | Literal["all"] | None


@dataclass(frozen=True)
class Compute:
    engine: str = "torch"
    precision: str | None = None
    gpus: Gpus = None
    ranks: int | None = None
    compiles: bool = False
    only_plans: bool = False  # a dry run, perhaps for another machine
    dialect: Dialect | None = None  # of a Caffe that is not installed here

    def __post_init__(self) -> None:
        if self.engine not in ENGINES or self.precision not in (None, *PRECISIONS):
            raise InputError("the engine must be torch or caffe, and the precision fp32 or bf16")

    @property
    def names_gpus(self) -> bool:
        return bool(self.gpus)

    @property
    def wants_cpu(self) -> bool:
        return self.gpus == ()
