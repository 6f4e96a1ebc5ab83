"""Models that go by a name on Hugging Face."""

import re
from contextlib import suppress
from pathlib import Path

from ..runtime.errors import InputError, first_line
from ..runtime.files import user_cache
from .files import CHECKPOINT_SUFFIXES

FILES = ("model.safetensors", "pytorch_model.bin")
_FILE_SUFFIXES = (*CHECKPOINT_SUFFIXES, ".prototxt", ".caffemodel", ".h5")


def is_name(source: str) -> bool:
    """Such as timm/vgg16.tv_in1k. Whatever might be a path is taken for one."""
    path = Path(source)
    looks_like_one = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)
    return bool(looks_like_one) and not path.parent.is_dir() and path.suffix not in _FILE_SUFFIXES


def download(name: str) -> Path:
    """Its checkpoint, beside which its config.json lies."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    owner, _, model = name.partition("/")
    repository = f"timm/{model}.tv_in1k" if owner == "torchvision" else name  # timm hosts those
    try:
        with suppress(RemoteEntryNotFoundError):
            hf_hub_download(repository, "config.json")
        for file in FILES:
            with suppress(RemoteEntryNotFoundError):
                return Path(hf_hub_download(repository, file))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and OSError
        raise InputError(f"{name} is not a file, and {_why_not(repository, error)}") from None
    raise InputError(f"{repository} on Hugging Face holds no {' or '.join(FILES)}")


def _why_not(repository: str, error: BaseException) -> str:
    from huggingface_hub.errors import GatedRepoError, OfflineModeIsEnabled

    while error.__cause__ and getattr(error, "response", None) is None:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, GatedRepoError):
        return (
            f"it is gated. Accept its terms at https://huggingface.co/{repository}, and sign in "
            "with 'hf auth login'"
        )
    if status in (401, 403, 404):  # it answers alike for what is private and what does not exist
        return (
            f"Hugging Face offers no model {repository}. Check the spelling, as in "
            "timm/resnet50.a1_in1k; for a private one, sign in with 'hf auth login'"
        )
    is_told_not_to = isinstance(error, OfflineModeIsEnabled)
    cause = "HF_HUB_OFFLINE is set" if is_told_not_to else first_line(error)
    return f"Hugging Face cannot be reached ({cause}). Try again, or import a downloaded file"


def cache_folder(name: str) -> Path:
    """Where the model folder of a name is kept."""
    return user_cache() / "models" / name
