"""Opening a model with all that is known about its weights."""

from collections.abc import Sequence
from pathlib import Path

from ..data.copies import marked
from ..data.imageset import ImageSet
from ..data.records import Records
from ..formats.database import is_database
from ..formats.provenance import Provenance, read_provenance
from ..model.meaning import Stated
from ..model.model import Model, PathName
from ..options import Compute
from ..runtime.runs import run_holding


def provenance_of(weights: Path) -> Provenance:
    """The weights' own record or, in a run of format 1, what the run knows of them."""
    found = read_provenance(weights)
    if found.identity is None and (folder := run_holding(weights.resolve())):
        from .run.index import provenance_in, read_run

        return provenance_in(read_run(folder), weights)
    return found


def open_model(deploy: Path, weights: Path, stated: Stated, compute: Compute) -> Model:
    return Model(deploy, weights, provenance_of(weights), stated, compute)


def held_out_by(model: Model, images: ImageSet) -> Sequence[int]:
    """The positions of the images that were held out when these weights were trained."""
    if model.provenance.held_out:
        return marked(images, model.provenance.held_out)
    folder = run_holding(model.weights_path.resolve())
    if not folder or not is_database(folder / "data/val_lmdb"):
        return []
    records = Records(folder / "data/val_lmdb")
    names = {records.file_name(index) for index in range(len(records))}
    return [index for index, name in enumerate(images.names) if name in names]


def load_model(
    deploy: PathName,
    weights: PathName,
    *,
    mean: PathName | Sequence[float] | None = None,
    scale: float | None = None,
    size: int | None = None,
    labels: PathName | None = None,
    engine: str = "torch",
    precision: str = "fp32",
    gpu: int | None = None,
) -> Model:
    """Open a model. `mean`, `scale`, `size` and `labels` override what its files record."""
    stated = Stated(mean, scale, size, Path(labels) if labels else None)
    compute = Compute(engine, precision, None if gpu is None else [gpu])
    return open_model(Path(deploy), Path(weights), stated, compute)
