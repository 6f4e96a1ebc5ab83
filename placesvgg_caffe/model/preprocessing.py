"""What a model expects of its input. It is kept beside the deploy file, as <name>.json."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ..runtime.errors import InputError
from ..runtime.files import read_json
from ..runtime.generated import BLANK_SEAL

FORMAT = 1


@dataclass(frozen=True)
class Preprocessing:
    mean: Sequence[float] | str  # B, G, R, or a file relative to the deploy file
    scale: float | None = None
    size: int | Sequence[int] | None = None  # a side, or the height and the width
    classes: Sequence[str] | None = None
    resize: str | None = None  # None is Caffe's


def sidecar_of(deploy: Path) -> Path:
    return deploy.with_suffix(".json")


def render_preprocessing(preprocessing: Preprocessing) -> str:
    stated = asdict(preprocessing)
    if not preprocessing.resize:  # runs know their files by this text
        del stated["resize"]
    return json.dumps({"format": FORMAT, **stated, "seal": BLANK_SEAL}, indent=2) + "\n"


def read_preprocessing(deploy: Path) -> Preprocessing | None:
    path = sidecar_of(deploy)
    if not path.exists():
        return None
    stored = read_json(path)
    if stored.pop("format", None) != FORMAT:
        raise InputError(f"{path} is not a preprocessing file of format {FORMAT}")
    stored.pop("seal", None)
    kinds = {
        "mean": lambda v: isinstance(v, str) or (_list_of(v, (int, float)) and len(v) in (1, 3)),
        "scale": lambda v: v is None or isinstance(v, int | float),
        "size": lambda v: v is None or isinstance(v, int) or (_list_of(v, (int,)) and len(v) == 2),
        "classes": lambda v: v is None or _list_of(v, (str,)),
        "resize": lambda v: v is None or isinstance(v, str),
    }
    for key, value in {"mean": None, **stored}.items():
        if key not in kinds or not kinds[key](value):
            raise InputError(f"{path}: '{key}' is missing, unknown or of the wrong type")
    return Preprocessing(**stored)


def _list_of(value: object, kinds: tuple[type, ...]) -> bool:
    return isinstance(value, list) and all(isinstance(item, kinds) for item in value)
