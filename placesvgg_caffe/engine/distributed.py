"""What ranks say to each other. With one rank, every operation does nothing."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from ..runtime.cluster import Place
from ..runtime.errors import InputError
from ..runtime.parallel import cores

_MEETING = timedelta(minutes=5)
_SILENCE = timedelta(minutes=30)  # a rank that says nothing for this long counts as dead


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rpartition("] ")[2][:200]
        raise InputError(f"another rank has died or cannot be reached: {cause}") from None


class Group:
    def __init__(self, place: Place) -> None:
        self.rank, self.size = place.rank, place.size

    def add_up(self, tensor: Tensor) -> None:
        if self.size > 1:
            with _talking():
                distributed.all_reduce(tensor)

    def from_first(self, tensor: Tensor) -> None:
        if self.size > 1:
            with _talking():
                distributed.broadcast(tensor, 0)

    def gather(self, item: Any) -> list[Any]:
        """Every rank's item, on every rank."""
        items = [item] * self.size
        if self.size > 1:
            with _talking():
                distributed.all_gather_object(items, item)
        return items


@contextmanager
def join(place: Place, on_gpu: bool = False) -> Iterator[Group]:
    if place.size == 1:
        yield Group(place)
        return
    threads = torch.get_num_threads()
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(
            max(1, min(threads, cores(), (os.cpu_count() or 1) // place.local_size))
        )
    if place.local_size == place.size:  # a job on one machine listens on loopback only
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    os.environ.setdefault("MASTER_PORT", "29500")
    url = f"file://{place.store}" if place.store else "env://"
    with _talking():
        store, _, _ = next(distributed.rendezvous(url, place.rank, place.size, timeout=_MEETING))
        store.set_timeout(_MEETING)
        store.set(f"present/{place.rank}", "")
        store.wait([f"present/{rank}" for rank in range(place.size)], _MEETING)
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
            store=store,
            rank=place.rank,
            world_size=place.size,
            timeout=_SILENCE,
        )
    try:
        yield Group(place)
        Group(place).add_up(torch.zeros(1))  # nobody leaves while another still reads
        distributed.destroy_process_group()
    finally:
        torch.set_num_threads(threads)
