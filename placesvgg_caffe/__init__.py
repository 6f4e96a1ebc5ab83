"""Places205-VGGNet for Caffe files, on Caffe or on PyTorch.

The names below load on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .data.given_images import from_rgb
    from .data.records import iter_lmdb
    from .engines.torch.dataset import LmdbDataset
    from .formats.weights import read_weights, write_weights
    from .jobs.api import Model, evaluate, heatmap, load_model, transfer
    from .jobs.predict import Guess
    from .jobs.svm import LinearSVM
    from .runtime.errors import InputError

__version__ = "0.3.0"
__all__ = [
    "Guess",
    "InputError",
    "LinearSVM",
    "LmdbDataset",
    "Model",
    "evaluate",
    "from_rgb",
    "heatmap",
    "iter_lmdb",
    "load_model",
    "read_weights",
    "transfer",
    "write_weights",
]
_HOMES = {
    "Guess": "jobs.predict",
    "InputError": "runtime.errors",
    "LinearSVM": "jobs.svm",
    "LmdbDataset": "engines.torch.dataset",
    "Model": "jobs.api",
    "evaluate": "jobs.api",
    "from_rgb": "data.given_images",
    "heatmap": "jobs.api",
    "iter_lmdb": "data.records",
    "load_model": "jobs.api",
    "read_weights": "formats.weights",
    "transfer": "jobs.api",
    "write_weights": "formats.weights",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
