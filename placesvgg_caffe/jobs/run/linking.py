"""A model's weights.caffemodel: a hard link to a snapshot, which takes no room and lets the model's
folder be copied by itself. A snapshot with BatchNorm layers gives a file of folded weights."""

import logging
import os
from pathlib import Path

from ...formats.weights import read_weights, write_model
from ...model.folding import folded_for
from ...model.provenance import Provenance, blob_digest, read_provenance
from ...net.building import build_partly
from ...net.graph import Graph
from ...net.text import read_net
from ...runtime import outputs
from ...runtime.errors import InputError
from ...runtime.files import digest
from ...runtime.inputs import is_input
from .folder import RunFolder

log = logging.getLogger(__name__)


def snapshot_of(run: RunFolder, name: str) -> Path | None:
    """The other name of a model's weights, if they have one in the run."""
    weights = run.weights(name)
    if not weights.exists():
        return None
    real = (path for path in run.caffemodels(name) if not path.is_symlink())
    return next(filter(weights.samefile, real), None)


def _is_fold_of_snapshot(run: RunFolder, name: str) -> bool:
    source = _record_of(run.weights(name)).folded_from
    return bool(source) and any(_record_of(p).identity == source for p in run.caffemodels(name))


def _record_of(weights: Path) -> Provenance:
    try:
        return read_provenance(weights)
    except InputError:
        return Provenance()


def retire_weights(run: RunFolder, name: str) -> None:
    """Free the name weights.caffemodel. A file there may be the only copy of its weights."""
    weights = run.weights(name)
    if weights.is_symlink() or snapshot_of(run, name) or _is_fold_of_snapshot(run, name):
        outputs.remove(weights)
    elif weights.exists():
        shelf = run.new_shelf(f"train {name}")
        outputs.move(weights, shelf / weights.name)
        log.info(f"{weights} held other weights, which are now in {shelf}")


def point_at(run: RunFolder, name: str, final: Path) -> None:
    weights = run.weights(name)
    is_file = weights.exists() and not weights.is_symlink()
    if is_file and (weights.samefile(final) or digest(weights) == digest(final)):
        return
    retire_weights(run, name)
    outputs.duplicate(final, weights)


def provide_weights(run: RunFolder, name: str, final: Path, trained: Graph) -> None:
    """`final` is a snapshot of the net `trained`."""
    deploy, weights = run.deploy(name), run.weights(name)
    net = read_net(deploy)
    if {layer.name for layer in trained.learned} <= {spec.name for spec in net.layer}:
        point_at(run, name, final)
        return
    stored, graph = read_weights(final), build_partly(net, str(deploy))
    folded, record = folded_for(graph, stored, read_provenance(final))
    if folded is stored:
        point_at(run, name, final)
    elif not _holds(weights, record):
        retire_weights(run, name)
        write_model(weights, folded, graph.name, graph.types, record.as_record(), durable=True)
        log.info(f"Folded the BatchNorm layers of {final} into {weights}")


def _holds(weights: Path, record: Provenance) -> bool:
    if _record_of(weights).as_json() != record.as_json():
        return False
    return blob_digest(read_weights(weights)) == record.identity


def _models(run: RunFolder) -> list[str]:
    names = [folder.name for folder in sorted(run.path.glob("models/*/"))]
    return [name for name in names if not is_input(run.weights(name))]


def follow_names(run: RunFolder, folder: Path) -> None:
    """Before snapshots in `folder` are written by hand. Only a symbolic link follows that."""
    for name in _models(run):
        weights, snapshot = run.weights(name), snapshot_of(run, name)
        if snapshot and snapshot.parent.resolve() == folder.resolve():
            outputs.link(
                weights, Path(os.path.relpath(snapshot.resolve(), weights.parent.resolve()))
            )


def hold_files(run: RunFolder) -> None:
    """Undoes `follow_names`, where the snapshot is there."""
    for name in _models(run):
        if run.weights(name).is_symlink() and (snapshot := snapshot_of(run, name)):
            point_at(run, name, snapshot)
