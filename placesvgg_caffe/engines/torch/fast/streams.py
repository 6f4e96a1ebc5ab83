"""Threads that each score their own images, and so never wait for each other within a layer."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

_MOST = 4  # beyond which they would queue for Python


class Streams:
    """PyTorch's threads are shared out among them."""

    def __init__(self) -> None:
        self._threads = torch.get_num_threads()
        self._count = max(n for n in range(1, _MOST + 1) if self._threads % n == 0)
        self._pool: ThreadPoolExecutor | None = None

    def map(self, score: Callable[[np.ndarray], Tensor], images: np.ndarray) -> Tensor:
        is_even = len(images) % self._count == 0 or len(images) > 4 * self._count
        if self._count == 1 or not is_even or torch.get_num_threads() != self._threads:
            return score(images)
        self._pool = self._pool or self._start()
        return torch.cat(list(self._pool.map(score, np.array_split(images, self._count))))

    def _start(self) -> ThreadPoolExecutor:
        started = threading.Barrier(self._count)

        def take_share(_: int) -> None:
            torch.get_num_threads()  # a thread's first use of PyTorch would undo the next line
            torch.set_num_threads(self._threads // self._count)
            started.wait()

        pool, own = ThreadPoolExecutor(self._count), torch.get_num_threads()
        list(pool.map(take_share, range(self._count)))
        torch.set_num_threads(own)  # which is also what any later thread gets
        return pool

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
        self._pool = None
