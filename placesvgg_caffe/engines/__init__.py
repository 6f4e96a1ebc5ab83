"""The engines, by name. Neither is imported until it is opened."""

from importlib import import_module
from typing import TYPE_CHECKING

from .options import Compute

if TYPE_CHECKING:
    from .protocol import Engine


def open_engine(options: Compute) -> "Engine":
    """Fails at once if a GPU that the options name is absent."""
    engine: Engine = import_module(f".{options.engine}.engine", __name__).ENGINE(options)
    if options.names_gpus and not options.only_plans:
        engine.require_gpus()
    return engine
