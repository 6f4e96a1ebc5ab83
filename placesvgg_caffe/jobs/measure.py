"""Caffe's `test` and `time` commands, on either engine."""

import tempfile
from dataclasses import replace
from pathlib import Path

from ..data.fed_net import open_net
from ..engines.protocol import Engine
from ..engines.tasks import Measurement
from ..formats import prototxt
from ..formats.weights import read_weights
from ..model.files import TRAIN_VAL_FILE, is_prototxt
from ..model.meaning import Stated
from ..model.provenance import read_provenance
from ..net import messages
from ..net.matching import load_complete
from ..net.solver import NetSource
from ..net.wiring import compare_wiring
from ..runtime.errors import InputError
from ..runtime.outputs import write_text
from .opening import locate, open_model


def measure(job: Measurement, engine: Engine, size: tuple[int, int] | None = None) -> None:
    """A prototxt is run as it is. Of any other model, `time` takes the deploy net."""
    if is_prototxt(job.model):
        _measure(job, engine)
        return
    files = locate(job.model, job.weights)
    if job.command == "test":
        train_val = files.folder / TRAIN_VAL_FILE if files.folder else None
        if not (train_val and train_val.is_file()):
            raise InputError(f"{job.model} has no {TRAIN_VAL_FILE}. Use 'placesvgg evaluate'")
        _measure(replace(job, model=train_val, weights=files.weights), engine)
    elif files.net:
        _measure(replace(job, model=files.net, weights=files.weights), engine)
    else:
        net = open_model(files, Stated(mean=[0], size=size), engine.observe).net
        with tempfile.TemporaryDirectory() as scratch:
            deploy = Path(scratch, "deploy.prototxt")
            write_text(deploy, prototxt.render(net))
            _measure(replace(job, model=deploy, weights=files.weights), engine)


def _measure(job: Measurement, engine: Engine) -> None:
    if job.command == "test" and not job.weights:
        raise InputError(f"{job.model} is text, so it needs its caffemodel as --weights")
    state = messages.State(phase=job.phase, level=job.level, stage=job.stages)
    written = prototxt.parse(job.model, messages.Net())
    net = open_net(NetSource(written, str(job.model), state), Path())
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
