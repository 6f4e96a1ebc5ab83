"""Which GPUs PyTorch can use, and what to do about one that it cannot."""

import logging
import os
import re
import warnings
from collections.abc import Sequence

import torch

from ...runtime.errors import InputError, first_line
from .devices import Device, Gpu

_CUDA_12 = "a CUDA 12.6 build of PyTorch 2.14 or earlier (pytorch.org/get-started)"
_OR_THE_CPU = "or add --gpu none to use the CPU"
_FIRST_CARD = "/dev/nvidia0"

log = logging.getLogger(__name__)


class Unusable(InputError):
    """A GPU is there, but PyTorch cannot compute on it."""


def _cause(message: object) -> str:
    return first_line(message).partition(" (Triggered")[0].rstrip(". ")


def gpu_count() -> int:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        is_available, count = torch.cuda.is_available(), torch.cuda.device_count()
    if is_available:
        return count
    # PyTorch only warns of a driver that it cannot work with, and then finds no GPU.
    causes = [_cause(w.message) for w in caught if "CUDA initialization" in str(w.message)]
    if count or causes:
        cause = causes[0] if causes else "CUDA does not start"
        raise Unusable(
            f"there is a GPU, but PyTorch cannot use it: {cause}. Update the NVIDIA driver, or "
            f"install {_CUDA_12}, {_OR_THE_CPU}"
        )
    return 0


def _lacks_cuda() -> bool:
    """Whether a card is there that this build of PyTorch was not made for."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    is_there = os.access(_FIRST_CARD, os.R_OK) and not is_hidden
    return is_there and not torch.backends.cuda.is_built()


def require(numbers: Sequence[int]) -> None:
    """Fail unless these GPUs are there, and PyTorch has kernels for them."""
    count = gpu_count()
    if max(numbers) >= count:
        hint = "" if count or torch.backends.cuda.is_built() else ": it was built without CUDA"
        raise InputError(
            f"--gpu asks for GPU {max(numbers)}, but PyTorch sees {count or 'none'}{hint}"
        )
    for number in numbers:
        _require_kernels(number)


def _require_kernels(number: int) -> None:
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own would say the same
        built = [re.match(r"sm_(\d+)", name) for name in torch.cuda.get_arch_list()]
        major, minor = torch.cuda.get_device_capability(number)
    oldest = min((int(found[1]) for found in built if found), default=0)
    if 10 * major + minor < oldest:
        raise Unusable(
            f"GPU {number} ({torch.cuda.get_device_name(number)}) is sm_{major}{minor}, but this "
            f"PyTorch needs sm_{oldest} or later. Install {_CUDA_12}, {_OR_THE_CPU}"
        )


def open_gpu(number: int) -> Gpu:
    """Whatever else may be wrong with a card shows in its first computation."""
    try:
        _require_kernels(number)
        gpu = Gpu(number)
        torch.ones(1, device=gpu.where).sum().item()
    except RuntimeError as error:
        raise Unusable(
            f"GPU {number} does not compute: {_cause(error)}. If it is busy, choose another "
            f"with --gpu. Otherwise install a PyTorch that is built for it, {_OR_THE_CPU}"
        ) from None
    return gpu


def choose(named: Sequence[int], slot: int = 0, listed: Sequence[int] = ()) -> Device:
    """The device of the `slot`-th process on this machine: a GPU that was named, else one that
    the solver lists, else any GPU, else the CPU."""
    count = gpu_count()
    if not count:
        if _lacks_cuda():
            log.warning("There is a GPU, but this PyTorch was built without CUDA. Reinstall it")
        return Device()
    has_listed = slot < len(listed) and max(listed) < count
    numbers = named or (listed if has_listed else range(count))
    # A scheduler may show each process its own GPU and no other.
    return open_gpu(numbers[slot % len(numbers)])
