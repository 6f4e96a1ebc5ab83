"""PyTorch checkpoints, read without running any code that they hold."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from ...runtime.errors import InputError
from ...runtime.files import MIB, require_file

SIZE_LIMIT = 8192 * MIB


def read_checkpoint(path: Path) -> dict[str, np.ndarray]:
    require_file(path, "checkpoint", SIZE_LIMIT)
    stored: object
    try:
        if path.suffix == ".safetensors":
            stored = load_file(path)
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged archive or pickle can raise anything
        raise InputError(
            f"{path} is not a file of plain tensors. It is damaged, or it holds Python objects, "
            "which are not safe to load: save model.state_dict() instead"
        ) from None
    for key in ("state_dict", "model"):
        stored = stored.get(key, stored) if isinstance(stored, dict) else stored
    if not isinstance(stored, dict):
        raise InputError(f"{path} does not hold a state dict")
    # DataParallel and torch.compile each add a part to the names.
    return {
        str(name).replace("module.", "").replace("_orig_mod.", ""): tensor.detach().float().numpy()
        for name, tensor in stored.items()
        if isinstance(tensor, torch.Tensor)
    }
