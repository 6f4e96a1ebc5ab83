"""Where the engine runs, and in which precision."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from ..runtime.errors import InputError
from . import kernels


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(
    asked: Sequence[int] = (), slot: int = 0, listed: Sequence[int] = (), cpu: bool = False
) -> torch.device:
    """The device of the `slot`-th process on this machine: a GPU that was asked for, else one that
    the solver lists, else any GPU, else the CPU."""
    count, numbers = gpu_count(), list(asked)
    if numbers and max(numbers) >= count:
        raise InputError(f"--gpu asks for GPU {max(numbers)}, but PyTorch sees {count or 'none'}")
    if not numbers and (cpu or not count):
        return torch.device("cpu")
    if not numbers:
        numbers = list(listed if slot < len(listed) and max(listed) < count else range(count))
    # A scheduler may show each process its own GPU and no other.
    device = torch.device("cuda", numbers[slot % len(numbers)])
    torch.cuda.set_device(device)
    # Float32 means float32: by default cuDNN would round convolutions to TF32.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    return device


def fastest_precision(device: torch.device) -> str:
    """Bfloat16 where the hardware has instructions for it."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp32"
    return "bf16" if kernels.has_bfloat16() else "fp32"


def choose_dtype(precision: str | None) -> torch.dtype:
    return torch.bfloat16 if precision == "bf16" else torch.float32


def describe(device: torch.device, dtype: torch.dtype) -> str:
    if device.type == "cuda":
        place = f"GPU {device.index} ({torch.cuda.get_device_name(device)})"
    else:
        place = f"the CPU ({torch.get_num_threads()} threads)"
    return f"{place} in {'bfloat16' if dtype == torch.bfloat16 else 'float32'}"


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        signs = ("out of memory", "allocate memory", "bad_alloc", "could not create a primitive")
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in signs):
            raise
        raise InputError(f"out of memory. {advice}") from None
