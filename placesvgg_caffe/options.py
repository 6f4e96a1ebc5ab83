"""Which engine runs a job, and on what."""

from collections.abc import Sequence
from dataclasses import dataclass

from .runtime.errors import InputError


@dataclass(frozen=True)
class Compute:
    engine: str = "torch"
    precision: str | None = None
    gpus: Sequence[int] | str | None = None  # their numbers, "all", or no preference
    ranks: int | None = None

    def __post_init__(self) -> None:
        if self.engine not in ("torch", "caffe") or self.precision not in (None, "fp32", "bf16"):
            raise InputError("the engine must be torch or caffe, and the precision fp32 or bf16")
        if self.engine == "caffe" and self.precision == "bf16":
            raise InputError("Caffe computes in float32 only; bf16 needs the torch engine")

    def gpus_present(self) -> int:
        if self.engine == "caffe":
            from .pycaffe.install import find_caffe

            return find_caffe().gpus
        from .engine.device import gpu_count

        return gpu_count()

    def gpu_numbers(self) -> list[int]:
        """The GPUs that were asked for."""
        if not isinstance(self.gpus, str):
            return list(self.gpus or ())
        if count := self.gpus_present():
            return list(range(count))
        raise InputError(f"--gpu all: the {self.engine} engine finds no GPU")

    def processes(self) -> int:
        return self.ranks or max(1, len(self.gpu_numbers()))
