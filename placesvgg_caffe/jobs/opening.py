"""Opening a model with all that is known about its weights."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.copies import marked
from ..data.imageset import ImageSet
from ..data.label_files import read_classes
from ..data.records import Records
from ..data.sources import Source
from ..formats.solverstate import classes_beside
from ..model.files import ModelFiles, find_files
from ..model.hub import is_name
from ..model.loading import Observer, read_model
from ..model.meaning import Stated
from ..model.model import TrainedModel
from ..model.provenance import Provenance, read_provenance
from ..runtime.errors import InputError
from ..runtime.runs import run_holding

if TYPE_CHECKING:
    from .run.folder import RunFolder


def _run_of(weights: Path) -> "RunFolder | None":
    """Either spelling may leave the run: snapshots/ can be a link, and so can the weights."""
    folder = run_holding(weights) or run_holding(weights.resolve())
    if folder is None:
        return None
    from .run.index import read_run

    return read_run(folder, briefly=True)


def provenance_of(weights: Path) -> Provenance:
    """The weights' own record or, without one, what their run or the names beside them say."""
    found = read_provenance(weights)
    if found.identity is None and (run := _run_of(weights)):
        from .run.index import provenance_in

        found = provenance_in(run, weights)
    if not found.classes and classes_beside(weights).exists():
        return replace(found, classes=read_classes(classes_beside(weights)))
    return found


def locate(model: Path, weights: Path | None) -> ModelFiles:
    """A name on Hugging Face is imported, once."""
    if weights is None and is_name(str(model)):
        from .importer import imported

        model = imported(str(model))
    return find_files(model, weights)


def open_model(files: ModelFiles, stated: Stated, observe: Observer | None = None) -> TrainedModel:
    return read_model(files, provenance_of(files.weights), stated, observe)


def held_out_by(model: TrainedModel, images: ImageSet) -> Sequence[int]:
    """The positions of the images that were held out when these weights were trained."""
    if model.provenance.held_out:
        return marked(images, model.provenance.held_out)
    run = _run_of(model.weights_path)
    if run is None:
        return []
    from .run import format1

    return format1.held_out(run, images)


def refuse_trained_images(model: TrainedModel, source: Source) -> None:
    """For images that we held out ourselves, though not when these weights were trained."""
    record = model.provenance
    if isinstance(source, Records):
        is_trained = bool(set(source.held_out_marks()) & set(record.sample))
        is_trained = is_trained or source.is_of_another_split(record.held_out)
    else:
        is_trained = source.is_held_out_by_us and bool(marked(source, record.sample))
    if is_trained:
        raise InputError(
            f"the fifth that was held out from {source.origin} may hold images that "
            f"{model.weights_path} was trained on, because its training split the folder "
            "otherwise or not at all. Validate on the images that it did hold out, or on new ones"
        )
