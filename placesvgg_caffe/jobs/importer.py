"""Any model as a model folder."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..data.records import MEAN_FILE
from ..formats.mean import read_mean, write_mean
from ..formats.weights import write_model
from ..model import hub
from ..model.conversion import Conversion, in_stock_caffe
from ..model.files import CHECKPOINT_SUFFIXES, WEIGHTS_FILE, find_files, holds_caffe_files
from ..model.meaning import Stated
from ..model.provenance import blob_digest, read_provenance
from ..runtime.errors import InputError
from ..runtime.generated import write_generated
from ..runtime.inputs import protected
from ..runtime.outputs import Kind, claimed
from ..vgg import checkpoints
from .opening import open_model

_MARK = "imported "
_ZIP, _PICKLE = b"PK\x03\x04", b"\x80"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Import:
    source: str
    out: Path
    weights: Path | None = None
    stated: Stated = Stated()
    overwrite: bool = False


def _is_import(path: Path) -> bool:
    return (read_provenance(path).identity or "").startswith(_MARK)


_IMPORT = Kind("an earlier import", _is_import, needs_overwrite=True, follows_links=False)


def _earlier_mean(weights: Path) -> Kind:
    """It is known by the weights beside it, which can no longer be read once they are claimed."""
    recorded = None
    with suppress(InputError):
        recorded = read_provenance(weights).mean if _is_import(weights) else None

    def is_it(path: Path) -> bool:
        return recorded is not None and np.array_equal(recorded, read_mean(path))

    return Kind("the mean of an earlier import", is_it, follows_links=False)


def import_model(job: Import) -> Conversion:
    weights, mean_file = job.out / WEIGHTS_FILE, job.out / MEAN_FILE
    earlier_mean = _earlier_mean(weights)
    with protected(_inputs(Path(job.source))), ExitStack() as claims:
        claims.enter_context(claimed(weights, _IMPORT, job.overwrite))
        made = _convert(job)
        if made.mean_image is not None:
            claims.enter_context(claimed(mean_file, earlier_mean, job.overwrite))
        write_generated(job.out, made.texts, job.overwrite)
        if made.mean_image is not None:
            write_mean(mean_file, made.mean_image)
        record = replace(made.record, identity=_MARK + blob_digest(made.weights))
        write_model(weights, made.weights, made.graph.name, made.graph.types, record.as_record())
    return made


def imported(name: str) -> Path:
    """The model folder of a name on Hugging Face, which is made on first use."""
    folder = hub.cache_folder(name)
    if not (folder / WEIGHTS_FILE).exists():
        log.info(f"Importing {name} into {folder}")
        import_model(Import(name, folder))
    return folder


def _inputs(source: Path) -> Iterator[Path]:
    yield source
    if source.is_dir() and holds_caffe_files(source):
        yield from source.iterdir()


def _convert(job: Import) -> Conversion:
    checkpoint = None if job.weights else _checkpoint(job.source)
    if checkpoint is None:
        return in_stock_caffe(open_model(find_files(Path(job.source), job.weights), job.stated))
    if replace(job.stated, labels=None) != Stated():
        raise InputError(
            "--mean, --scale and --size go with a Caffe model. A checkpoint's normalisation comes "
            "from the config.json beside it"
        )
    return checkpoints.convert(job.source, *checkpoint, job.stated.labels)


def _checkpoint(source: str) -> tuple[Path, Path] | None:
    """PyTorch's file, and where its config.json would be. None for Caffe's files."""
    if hub.is_name(source):
        return hub.download(source)
    path = Path(source)
    if path.is_dir():
        if holds_caffe_files(path) and not (path / "model.safetensors").exists():
            return None
        path = path / "model.safetensors"
    return (path, path.with_name("config.json")) if _is_pytorchs(path) else None


def _is_pytorchs(path: Path) -> bool:
    if path.suffix in CHECKPOINT_SUFFIXES or not path.is_file():
        return path.suffix in CHECKPOINT_SUFFIXES
    with path.open("rb") as file:
        return file.read(4).startswith((_ZIP, _PICKLE))
