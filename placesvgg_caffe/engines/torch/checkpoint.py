"""PyTorch checkpoints, read without running any code that they hold."""

import argparse
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file

from ...runtime.errors import InputError
from ...runtime.files import MIB, require_file

SIZE_LIMIT = 8192 * MIB
_CONTAINERS = ("state_dict", "model_state_dict", "model", "net")
# Training scripts store their flags and their best score beside the tensors. These only hold data.
_SCALAR = np.float64(0).__reduce__()[0]
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int64")),
]


class Checkpoint(NamedTuple):
    tensors: dict[str, np.ndarray]
    architecture: str | None


def read_checkpoint(path: Path) -> Checkpoint:
    require_file(path, "checkpoint", SIZE_LIMIT)
    stored = _load(path)
    named = stored.get("arch") if isinstance(stored, dict) else None
    for key in _CONTAINERS:
        if isinstance(stored, dict) and isinstance(stored.get(key), dict):
            stored = stored[key]
    found = stored.items() if isinstance(stored, dict) else ()
    tensors = {
        _plain_name(str(name)): tensor.detach().float().numpy()
        for name, tensor in found
        if isinstance(tensor, torch.Tensor)
    }
    if not tensors:
        raise InputError(f"{path} does not hold a state dict")
    is_architecture = isinstance(named, str) and "net" in named
    return Checkpoint(_unwrapped(tensors), named if is_architecture else None)


def _load(path: Path) -> object:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with (
            torch.serialization.safe_globals(_PLAIN_DATA),
            warnings.catch_warnings(action="ignore"),
        ):
            return torch.load(path, map_location="cpu", weights_only=True, encoding="latin1")
    except Exception:  # a damaged archive or pickle can raise anything
        raise InputError(
            f"{path} is not a file of plain tensors. It is damaged, or it holds Python objects, "
            "which are not safe to load: save model.state_dict() instead"
        ) from None


def _plain_name(name: str) -> str:
    """DataParallel and torch.compile each add a part. Early DenseNets had dots in their names."""
    name = re.sub(r"\b(module|_orig_mod)\.", "", name)
    return re.sub(r"(denselayer\d+\.(?:norm|conv))\.", r"\1", name)


def _unwrapped(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Without the name, such as 'model.', that the net had inside some other module."""
    while len(wrappers := {name.partition(".")[0] for name in tensors}) == 1:
        if wrappers == {"features"} or any(name.count(".") < 2 for name in tensors):
            break
        tensors = {name.partition(".")[2]: tensor for name, tensor in tensors.items()}
    return tensors
