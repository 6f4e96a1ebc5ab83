"""Models that go by a name on Hugging Face."""

import os
import re
from pathlib import Path

from ..runtime.errors import InputError, first_line
from .files import CHECKPOINT_SUFFIXES

_FILE_SUFFIXES = (*CHECKPOINT_SUFFIXES, ".prototxt", ".caffemodel", ".h5")


def is_name(source: str) -> bool:
    """Such as timm/vgg16.tv_in1k. Whatever might be a path is taken for one."""
    path = Path(source)
    looks_like_one = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)
    return bool(looks_like_one) and not path.parent.is_dir() and path.suffix not in _FILE_SUFFIXES


def download(name: str) -> tuple[Path, Path]:
    """Its checkpoint and its config.json."""
    from huggingface_hub import hf_hub_download

    try:
        config = hf_hub_download(name, "config.json")
        return Path(hf_hub_download(name, "model.safetensors")), Path(config)
    except Exception as error:  # the hub's client raises its own, its HTTP library's and OSError
        raise InputError(
            f"{name} is not a file, and Hugging Face did not supply it: {first_line(error)}"
        ) from None


def cache_folder(name: str) -> Path:
    """Where the model folder of a name is kept."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "placesvgg", "models", name)
