"""Places205-VGGNet for Caffe files, on Caffe or on PyTorch.

The names below load on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .data.records import iter_lmdb
    from .formats.weights import read_weights, write_weights
    from .jobs.api import Model, load_model
    from .jobs.predict import Guess
    from .jobs.svm import LinearSVM
    from .runtime.errors import InputError

__version__ = "0.3.0"
__all__ = [
    "Guess",
    "InputError",
    "LinearSVM",
    "Model",
    "iter_lmdb",
    "load_model",
    "read_weights",
    "write_weights",
]
_HOMES = {
    "Guess": "jobs.predict",
    "InputError": "runtime.errors",
    "LinearSVM": "jobs.svm",
    "Model": "jobs.api",
    "iter_lmdb": "data.records",
    "load_model": "jobs.api",
    "read_weights": "formats.weights",
    "write_weights": "formats.weights",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
