"""Caffe's `test` and `time` commands, on either engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data.fed_net import open_net
from ..formats import prototxt, schema
from ..formats.provenance import read_provenance
from ..formats.solver import NetSource
from ..formats.weights import initialise, load_complete, read_weights
from ..net.wiring import compare_wiring
from ..options import Compute
from ..pycaffe import install, launch
from ..runtime.errors import InputError
from ..runtime.signals import Effects
from .check.for_caffe import misread_by_caffe


@dataclass(frozen=True)
class Measurement:
    command: str  # "test" or "time"
    model: Path
    weights: Path | None
    iterations: int
    phase: str
    level: int = 0
    stages: Sequence[str] = ()


def measure(job: Measurement, compute: Compute) -> None:
    state = schema.State(phase=job.phase, level=job.level, stage=job.stages)
    net = open_net(
        NetSource(prototxt.parse(job.model, schema.Net()), str(job.model), state), Path()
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
    gpus = compute.gpu_numbers()[:1]
    if compute.engine == "caffe":
        caffe = install.find_caffe()
        if problems := list(misread_by_caffe(net, Path())):
            raise InputError("\n".join(problems))
        flags = {
            "model": job.model,
            "weights": job.weights,
            "iterations": job.iterations,
            "gpu": ",".join(map(str, gpus)),
            "level": job.level,
            "stage": ",".join(job.stages),
            "phase": job.phase if (job.command, job.phase) == ("time", "TEST") else None,
        }
        arguments = [f"--{name}={value}" for name, value in flags.items() if value]
        launch.follow(caffe, [caffe.program, job.command, *arguments], Path(), Effects())
        return
    from ..engine import device
    from ..engine import measure as engine

    where = device.choose_device(gpus)
    dtype = device.choose_dtype(compute.precision)
    run = engine.score_batches if job.command == "test" else engine.time_layers
    with device.memory_advice(f"Lower the batch size in {job.model}"):
        run(net, initialise(net.graph, given, seed=0), job.iterations, where, dtype)
