"""The caffe engine's scorer: one long-lived pycaffe process."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import numpy as np

from ...data.views import View, cut
from ...formats.prototxt import render
from ...formats.schema import Message
from ...formats.weights import write_model
from ...model.model import TrainedModel
from ...net.building import Observed
from ...runtime.errors import InputError
from ...runtime.outputs import write_text
from .install import find_python, reason

_WORKER = Path(__file__).parent / "worker" / "score.py"
_CROPS_AT_ONCE = 10  # Caffe keeps every blob: over 100 MB a crop for VGG-16


def _failure(python: str, said: str) -> InputError:
    if "No module named" in said and "caffe" in said.splitlines()[-1]:
        return InputError(
            f"{python} cannot import caffe. Set CAFFE_PYTHON to a Python that has pycaffe, or run "
            "'make caffe'"
        )
    hint = ""
    if "Unknown layer type" in said or "no field named" in said:
        hint = "\nIf the torch engine runs this net, 'placesvgg import' rewrites it for any Caffe"
    return InputError(f"pycaffe in {python} stopped: {reason(said.splitlines())}{hint}")


def observe(net: Message) -> Observed:
    """The shapes that pycaffe gives a deploy net's blobs."""
    python = find_python()
    with tempfile.TemporaryDirectory(prefix="placesvgg-") as scratch:
        deploy = Path(scratch) / "deploy.prototxt"
        write_text(deploy, render(net))
        done = subprocess.run([python, _WORKER, deploy], capture_output=True, env=_quiet())
    if done.returncode:
        raise _failure(python, done.stderr.decode(errors="replace"))
    blobs, params = json.loads(done.stdout)
    return Observed(
        {name: tuple(shape) for name, shape in blobs.items()},
        {name: list(map(tuple, shapes)) for name, shapes in params.items()},
    )


def _quiet() -> dict[str, str]:
    return {**os.environ, "GLOG_minloglevel": "1"}


class CaffeScorer:
    def __init__(self, model: TrainedModel, blob: str, gpu: int | None) -> None:
        self._python = find_python()
        self.description = f"pycaffe on {'the CPU' if gpu is None else f'GPU {gpu}'} in float32"
        self._preparation = model.preparation
        self._mean = model.preparation.mean_rows()
        self._scratch = tempfile.TemporaryDirectory(prefix="placesvgg-")
        deploy = Path(self._scratch.name) / "deploy.prototxt"
        write_text(deploy, render(model.net))
        self._log = Path(self._scratch.name) / "log"
        source = model.graph.sources[0].tops[0]
        weights = model.weights_path
        if not model.is_as_stored:
            weights = deploy.with_suffix(".caffemodel")
            write_model(weights, model.weights)
        arguments = [deploy, weights, source, blob, -1 if gpu is None else gpu]
        with self._log.open("wb") as log:
            self._child = subprocess.Popen(
                [self._python, _WORKER, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_quiet(),
                start_new_session=True,
            )
        assert self._child.stdin and self._child.stdout
        self._requests, self._replies = self._child.stdin, self._child.stdout
        if self._replies.readline() != b"ready\n":
            self._fail()

    def _fail(self) -> NoReturn:
        self._child.wait()
        said = self._log.read_text(errors="replace")
        self.close()
        raise _failure(self._python, said)

    def _forward(self, crops: np.ndarray) -> np.ndarray:
        with suppress(BrokenPipeError):  # the missing reply reports it
            self._requests.write(b"%d\n" % len(crops) + crops.transpose(0, 3, 1, 2).tobytes())
            self._requests.flush()
        size = 4 * len(crops) * int(self._replies.readline() or 0)
        values = self._replies.read(size)
        if not size or len(values) < size:
            self._fail()
        return np.frombuffer(values, np.float32).reshape(len(crops), -1)

    def start(self, images: np.ndarray, views: Sequence[View]) -> Callable[[], np.ndarray]:
        centred, uncut = self._preparation.centred(images.astype(np.float32), views, self._mean)
        crops = cut(centred, uncut, self._preparation.crop)
        starts = range(0, len(crops), _CROPS_AT_ONCE)
        values = np.concatenate([self._forward(crops[i : i + _CROPS_AT_ONCE]) for i in starts])
        return lambda: values.reshape(len(images), len(views), -1)

    def close(self) -> None:
        self._child.kill()
        with suppress(BrokenPipeError):
            self._requests.close()
        self._replies.close()
        self._child.wait()
        self._scratch.cleanup()
