"""Any model as a model folder."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..model import hub
from ..model.checkpoints.config import read_config
from ..model.checkpoints.converting import convert, family_of
from ..model.conversion import Conversion, of_model
from ..model.files import CHECKPOINT_SUFFIXES, WEIGHTS_FILE, find_files, holds_caffe_files
from ..model.folder import IMPORT, claimed_folder
from ..model.meaning import Stated
from ..runtime.errors import InputError
from ..runtime.inputs import protected
from ..vgg import checkpoints
from .opening import open_model

_ZIP, _PICKLE = b"PK\x03\x04", b"\x80"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Import:
    source: str
    out: Path
    weights: Path | None = None
    stated: Stated = Stated()
    overwrite: bool = False


def import_model(job: Import) -> Conversion:
    with (
        protected(_inputs(Path(job.source))),
        claimed_folder(job.out, IMPORT, job.overwrite) as write,
    ):
        made = _convert(job)
        write(made)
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
        return of_model(open_model(find_files(Path(job.source), job.weights), job.stated))
    if replace(job.stated, labels=None) != Stated():
        raise InputError(
            "--mean, --scale and --size go with a Caffe model. A checkpoint's normalisation comes "
            "from the config.json beside it"
        )
    from ..engines.torch.checkpoint import read_checkpoint

    config, labels = read_config(checkpoint.with_name("config.json")), job.stated.labels
    assert not isinstance(labels, list)
    tensors, architecture = read_checkpoint(checkpoint)
    config = replace(config, architecture=config.architecture or architecture)
    if family := family_of(tensors):
        return convert(job.source, tensors, family, config, labels)
    return checkpoints.convert(job.source, tensors, config, labels)


def _checkpoint(source: str) -> Path | None:
    """PyTorch's file, or None for Caffe's files."""
    if hub.is_name(source):
        return hub.download(source)
    path = Path(source)
    if path.is_dir():
        return next((path / name for name in hub.FILES if (path / name).is_file()), None)
    return path if _is_pytorchs(path) else None


def _is_pytorchs(path: Path) -> bool:
    if path.suffix in CHECKPOINT_SUFFIXES or not path.is_file():
        return path.suffix in CHECKPOINT_SUFFIXES
    with path.open("rb") as file:
        return file.read(4).startswith((_ZIP, _PICKLE))
