"""Caffe's `test` and `time` commands, on either engine."""

from pathlib import Path

from ..data.fed_net import open_net
from ..engines.protocol import Engine
from ..engines.tasks import Measurement
from ..formats import prototxt
from ..formats.weights import read_weights
from ..model.provenance import read_provenance
from ..net import messages
from ..net.matching import load_complete
from ..net.solver import NetSource
from ..net.wiring import compare_wiring
from ..runtime.errors import InputError


def measure(job: Measurement, engine: Engine) -> None:
    state = messages.State(phase=job.phase, level=job.level, stage=job.stages)
    net = open_net(
        NetSource(prototxt.parse(job.model, messages.Net()), str(job.model), state), Path()
    )
    if job.command == "test" and not net.feeds:
        raise InputError(
            f"{job.model} has no data layer. For a deploy net, use 'placesvgg evaluate'"
        )
    given = {}
    if job.weights:
        stored = read_weights(job.weights)
        given = load_complete(net.graph, job.weights, stored).copied
        compare_wiring(net.graph, stored, read_provenance(job.weights).layers(), str(job.weights))
    engine.measure(job, net, given)
