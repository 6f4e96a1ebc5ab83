"""What ranks say to each other: only tensors. With one rank, every operation does nothing."""

import logging
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from ...runtime import network
from ...runtime.errors import InputError, Interrupted
from ...runtime.launchers import Address, Place
from ...runtime.parallel import cores
from .devices import Device
from .store import meet

_SILENCE = timedelta(minutes=30)  # a rank that says nothing for this long counts as dead
_MOST_AXES = 4

log = logging.getLogger(__name__)


class RankLost(InputError):
    pass


@contextmanager
def _talking(failure: str = "another rank has died or cannot be reached") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # NCCL gives its cause in the last lines, and PyTorch may add its C++ stack after those.
        said = str(error).partition("Exception raised from")[0]
        cause = " ".join(re.sub(r"^\[\S+\] ", "", said).split())
        raise RankLost(f"{failure}: {cause}") from None


class Group:
    """Small values go through the hosts, so that agreeing on them never waits for a GPU."""

    def __init__(self, place: Place) -> None:
        self.rank, self.size = place.rank, place.size
        self._devices: Any = None  # NCCL's group, if the ranks compute on GPUs

    @property
    def uses_nccl(self) -> bool:
        return self._devices is not None

    def connect(self, device: Device) -> None:
        """Prepare to exchange tensors that are on this device."""
        gpus = [identity for identity in self.gather_text(device.identity()) if identity]
        if gpus and len(set(gpus)) < self.size:
            raise InputError(
                f"{self.size} ranks need a GPU each, but have {len(set(gpus))} between them. Start "
                "one rank per GPU, or add --gpu none to train on the CPU"
            )
        if gpus and self.size > 1:
            with _talking("NCCL did not start"):
                self._devices = distributed.new_group(backend="nccl", timeout=_SILENCE)
                distributed.all_reduce(torch.zeros(1, device=device.where), group=self._devices)

    def totals(self, values: Sequence[float]) -> list[float]:
        """Each value summed over the ranks."""
        if self.size == 1 or not values:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        with _talking():
            distributed.all_reduce(shared)
        return shared.tolist()

    def wait_for_all(self) -> None:
        self.totals([0])

    def gather(self, array: np.ndarray) -> list[np.ndarray]:
        """Every rank's array, on every rank. They have one type, but any shapes."""
        if self.size == 1:
            return [array]
        flat = torch.from_numpy(np.ascontiguousarray(array)).ravel()
        unused = [-1] * (_MOST_AXES - array.ndim)
        sides = self._from_each(torch.tensor([*array.shape, *unused]))
        shapes = [shape[shape >= 0] for shape in sides]
        padded = flat.new_zeros(max(1, *(shape.prod() for shape in shapes)))
        padded[: len(flat)] = flat
        parts = self._from_each(padded)
        return [part[: shape.prod()].reshape(shape) for part, shape in zip(parts, shapes)]

    def gather_text(self, text: str) -> list[str]:
        own = np.array(list(text.encode(errors="backslashreplace")), np.uint8)
        return [part.tobytes().decode() for part in self.gather(own)]

    def _from_each(self, tensor: Tensor) -> list[np.ndarray]:
        parts = [torch.empty_like(tensor) for _ in range(self.size)]
        with _talking():
            distributed.all_gather(parts, tensor)
        return [part.numpy() for part in parts]

    def start_adding(self, tensor: Tensor) -> Callable[[], None]:
        """Sum a device's tensor over the ranks, in place. Call the result before it is used; on a
        GPU that orders the work there, and the host goes on."""
        with _talking():
            work = distributed.all_reduce(tensor, group=self._devices, async_op=True)
        return _talking()(work.wait)

    def from_first(self, tensor: Tensor) -> None:
        if self.size > 1:
            with _talking():
                distributed.broadcast(tensor, 0, group=self._devices)


def _choose_network(place: Place, store: distributed.Store) -> None:
    if place.is_one_machine:  # such a job listens on loopback only
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
        return
    if os.environ.get("GLOO_SOCKET_IFNAME") or network.own_name_leads_here():
        return
    hosts = [store.get(f"host/{rank}").decode() for rank in range(place.size)]
    master = [place.meeting.host] if isinstance(place.meeting, Address) else []
    if interface := network.interface_towards([*master, *hosts]):
        os.environ["GLOO_SOCKET_IFNAME"] = interface
    elif len(set(hosts)) > 1:
        raise InputError(
            f"the name {socket.gethostname()} does not tell which network reaches this machine. "
            "Set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to its interface, such as eth0"
        )


@contextmanager
def _sharing_cores(place: Place) -> Iterator[None]:
    threads, share = torch.get_num_threads(), (os.cpu_count() or 1) // place.local_size
    if cores() == 1 and share > 1:
        log.warning(
            "Each rank is bound to one core, too few to read its images. Use mpirun --bind-to "
            "none, or srun --cpus-per-task"
        )
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, min(threads, cores(), share)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def join(place: Place) -> Iterator[Group]:
    group = Group(place)
    if place.size == 1:
        yield group
        return
    with _sharing_cores(place), meet(place) as store:
        with _talking("the ranks could not connect; GLOO_SOCKET_IFNAME chooses their network"):
            _choose_network(place, store)
            distributed.init_process_group(
                "gloo", store=store, rank=place.rank, world_size=place.size, timeout=_SILENCE
            )
        try:
            yield group
            group.wait_for_all()  # nobody leaves while another still reads
        except BaseException as error:
            # After a failure, NCCL may wait for ever to be closed; gloo may abort if it is not.
            if isinstance(error, Interrupted) or not group.uses_nccl:
                distributed.destroy_process_group()
            raise
        distributed.destroy_process_group()
