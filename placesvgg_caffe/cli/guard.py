"""Putting a command's paths under the output guard."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..runtime.inputs import protected
from ..runtime.launchers import find_place
from ..runtime.outputs import claimed
from ..runtime.runs import run_holding
from .flags import STDOUT, Args


@contextmanager
def guarded(args: Args, writes: bool) -> Iterator[None]:
    """Before the work starts, protect the command's inputs and claim its outputs."""
    inputs = []
    for name, value in vars(args).items():
        if name not in args.outputs:
            inputs += value if isinstance(value, list) else [value]
    with ExitStack() as stack:
        stack.enter_context(protected(path for path in inputs if isinstance(path, Path)))
        for name, kind in args.outputs.items():
            path = getattr(args, name)
            if writes and kind and path not in (None, STDOUT):
                stack.enter_context(claimed(path, kind))
        yield


@contextmanager
def keeping_results_true(output: Path) -> Iterator[Callable[[], None]]:
    """A command that writes inside a run may outdate the run's figures."""
    folder = run_holding(output)
    if folder and find_place().rank == 0:
        from ..jobs.run.publishing import refreshed

        with refreshed(folder, output) as begun:
            yield begun
    else:
        yield lambda: None
