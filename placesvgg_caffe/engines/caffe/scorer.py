"""The caffe engine's scorer: one long-lived pycaffe process."""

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
from ...model.model import TrainedModel
from ...runtime.errors import InputError
from ...runtime.outputs import write_text
from .install import find_python, reason

_WORKER = Path(__file__).parent / "worker" / "score.py"
_CROPS_AT_ONCE = 10  # Caffe keeps every blob: over 100 MB a crop for VGG-16


class CaffeScorer:
    def __init__(self, model: TrainedModel, blob: str, gpu: int | None) -> None:
        self._python = find_python()
        self.description = f"pycaffe on {'the CPU' if gpu is None else f'GPU {gpu}'} in float32"
        self._preparation = model.preparation
        self._mean = model.preparation.mean_rows()
        self._scratch = tempfile.TemporaryDirectory(prefix="placesvgg-")
        deploy = Path(self._scratch.name) / Path(model.graph.origin).name
        write_text(deploy, render(model.net))
        self._log = Path(self._scratch.name) / "log"
        source = model.graph.sources[0].tops[0]
        arguments = [deploy, model.weights_path, source, blob, -1 if gpu is None else gpu]
        with self._log.open("wb") as log:
            self._child = subprocess.Popen(
                [self._python, _WORKER, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, "GLOG_minloglevel": "1"},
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
        if "No module named" in said and "caffe" in said.splitlines()[-1]:
            raise InputError(
                f"{self._python} cannot import caffe. Set CAFFE_PYTHON to a Python that has "
                "pycaffe, or run 'make caffe'"
            )
        raise InputError(f"pycaffe in {self._python} stopped: {reason(said.splitlines())}")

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
