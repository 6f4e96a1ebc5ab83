"""Caffe's `test` and `time` commands, on either engine."""

import tempfile
from dataclasses import replace
from pathlib import Path

from ..data.fed_net import open_net
from ..engines.protocol import Engine
from ..engines.tasks import Measurement
from ..formats import prototxt
from ..formats.weights import read_weights
from ..model.accounts import Account
from ..model.files import TRAIN_VAL_FILE, folders_above, is_prototxt
from ..model.loading import find_net
from ..model.provenance import read_provenance
from ..model.surroundings import training_nets_in
from ..net import messages
from ..net.matching import load_complete
from ..net.solver import NetSource, base_of_data
from ..net.wiring import compare_wiring
from ..runtime.errors import InputError
from ..runtime.outputs import write_text
from .opening import locate, provenance_of


def measure(job: Measurement, engine: Engine, size: tuple[int, int] | None = None) -> None:
    """A prototxt is run as it is. Of any other model, `time` takes the deploy net."""
    if is_prototxt(job.model):
        _measure(job, engine)
        return
    files = locate(job.model, job.weights)
    job = replace(job, weights=files.weights.absolute())
    if job.command == "test":
        nets = training_nets_in(files.folder, read_weights(files.weights)) if files.folder else []
        if len(nets) != 1:
            raise InputError(f"{job.model} has no {TRAIN_VAL_FILE}. Use 'placesvgg evaluate'")
        if read_provenance(files.weights).folded_from:
            raise InputError(
                f"{files.weights} is folded, and {nets[0]} has BatchNorm layers. Give its snapshot "
                "as --weights, or use 'placesvgg evaluate'"
            )
        base = base_of_data(nets[0], [Path(), *folders_above(nets[0])])
        _measure(replace(job, model=nets[0].absolute(), base=base), engine)
        return
    allows_missing = engine.observe is not None
    found = find_net(files, provenance_of(files.weights), Account(size=size), allows_missing)
    with tempfile.TemporaryDirectory() as scratch:
        deploy = Path(scratch, "deploy.prototxt")
        write_text(deploy, prototxt.render(found.net))
        _measure(replace(job, model=deploy), engine)


def _measure(job: Measurement, engine: Engine) -> None:
    if job.command == "test" and not job.weights:
        raise InputError(f"{job.model} is text, so it needs its caffemodel as --weights")
    state = messages.State(phase=job.phase, level=job.level, stage=job.stages)
    written = prototxt.parse(job.model, messages.Net())
    net = open_net(NetSource(written, str(job.model), state), job.base)
    graph = net.graph
    if not engine.observe:
        graph.require_supported()
    if job.command == "test" and {layer.kind.source for layer in graph.sources} == {"caller"}:
        raise InputError(
            f"{job.model} has no data layer. For a deploy net, use 'placesvgg evaluate'"
        )
    given = {}
    if job.weights:
        stored = read_weights(job.weights)
        given = load_complete(graph, job.weights, stored).copied
        if not graph.unchecked:
            compare_wiring(graph, stored, read_provenance(job.weights).layers(), str(job.weights))
    engine.measure(job, net, given)
