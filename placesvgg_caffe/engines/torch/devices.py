"""The CPU and a GPU, behind the few operations in which they differ."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ...runtime.errors import InputError
from .fast import kernels

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


class Device:
    """The CPU."""

    is_gpu = False
    where = torch.device("cpu")

    def title(self) -> str:
        return f"the CPU ({torch.get_num_threads()} threads)"

    def describe(self, dtype: torch.dtype) -> str:
        return f"{self.title()} in {str(dtype).removeprefix('torch.')}"

    def identity(self) -> str:
        """The same for two processes only if they share a GPU. Empty for the CPU."""
        return ""

    def has_bfloat16(self) -> bool:
        return kernels.has_bfloat16()

    def seed(self, number: int) -> None:
        torch.default_generator.manual_seed(number)

    def stage(self, array: np.ndarray) -> Tensor:
        """Make an array ready for `send`. Any thread may do this."""
        return torch.from_numpy(array)

    def send(self, staged: Sequence[Tensor]) -> list[Tensor]:
        return list(staged)

    def fetch(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        """Begin to bring a tensor to the host. Calling the result waits for that alone."""
        return tensor.numpy

    def wait(self) -> None:
        """Until all that was asked of it is done."""


class Gpu(Device):
    """Its copies go through pinned memory, so that neither the host nor the net waits for them."""

    is_gpu = True

    def __init__(self, number: int) -> None:
        self.where = torch.device("cuda", number)
        torch.cuda.set_device(self.where)
        # Float32 means float32: TF32 keeps only ten bits of each factor.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        self._copying = torch.cuda.Stream(self.where)

    def title(self) -> str:
        return f"GPU {self.where.index} ({torch.cuda.get_device_name(self.where)})"

    def identity(self) -> str:
        return str(torch.cuda.get_device_properties(self.where).uuid)

    def has_bfloat16(self) -> bool:
        return torch.cuda.get_device_capability(self.where)[0] >= 8

    def seed(self, number: int) -> None:
        torch.cuda.manual_seed(number)

    def stage(self, array: np.ndarray) -> Tensor:
        with torch.cuda.device(self.where):  # or another thread would claim memory on GPU 0
            return torch.from_numpy(array).pin_memory()

    def send(self, staged: Sequence[Tensor]) -> list[Tensor]:
        computing = torch.cuda.current_stream(self.where)
        with torch.cuda.stream(self._copying):
            sent = [tensor.to(self.where, non_blocking=True) for tensor in staged]
        computing.wait_stream(self._copying)
        for tensor in sent:
            tensor.record_stream(computing)  # or a later copy could reuse its memory too soon
        return sent

    def fetch(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        pinned.copy_(tensor, non_blocking=True)
        arrival = torch.cuda.current_stream(self.where).record_event()

        def arrived() -> np.ndarray:
            arrival.synchronize()
            return pinned.numpy().copy()  # so that results which are kept do not stay pinned

        return arrived

    def wait(self) -> None:
        torch.cuda.synchronize(self.where)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        signs = ("out of memory", "allocate memory", "bad_alloc", "could not create a primitive")
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in signs):
            raise
        raise InputError(f"out of memory. {advice}") from None
