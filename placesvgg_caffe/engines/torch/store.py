"""The store through which ranks first learn of each other."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

from torch import distributed

from ...runtime import meeting
from ...runtime.errors import InputError, first_line
from ...runtime.launchers import Address, Place

_PATIENCE = timedelta(seconds=meeting.PATIENCE)


@contextmanager
def meet(place: Place) -> Iterator[distributed.Store]:
    """A store in which every rank has put the name of its machine, as `host/<rank>`."""
    where = place.meeting
    assert where
    if isinstance(where, Address):
        yield _with_everyone(_at_address(where, place), place)
    elif place.rank > 0:
        yield _with_everyone(_in_file(meeting.ask_for_store(where, place), place), place)
    else:
        file = meeting.new_store(where)
        answer = partial(meeting.answer_calls, where, file)
        try:
            store = _with_everyone(_in_file(file, place), place, answer)
            meeting.discard(where)
            yield store
        except BaseException:  # otherwise the last rank to leave removes the file
            meeting.discard(where)
            meeting.discard(file)
            raise


def _with_everyone(
    store: distributed.Store, place: Place, meanwhile: Callable[[], None] = lambda: None
) -> distributed.Store:
    store.set(f"host/{place.rank}", socket.gethostname())

    def all_are_there() -> bool:
        meanwhile()
        return store.check([f"host/{rank}" for rank in range(place.size)])

    meeting.wait_until(all_are_there, place)
    return store


def _in_file(path: Path, place: Place) -> distributed.Store:
    store = distributed.FileStore(str(path), place.size)
    store.set_timeout(_PATIENCE)
    return store


def _at_address(address: Address, place: Place) -> distributed.Store:
    is_own = place.is_one_machine and not address.is_served
    host = "127.0.0.1" if is_own else address.host
    serves = place.rank == 0 and not address.is_served
    try:
        # PyTorch's own socket would listen on every interface.
        listener = socket.create_server((host, address.port)) if serves and is_own else None
        return distributed.TCPStore(
            host,
            address.port,
            is_master=serves,
            timeout=_PATIENCE,
            wait_for_workers=False,
            master_listen_fd=listener.detach() if listener else None,
        )
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"the ranks cannot meet at {host}, port {address.port}: {first_line(error)}. "
            "Check MASTER_ADDR, or choose another MASTER_PORT"
        ) from None
