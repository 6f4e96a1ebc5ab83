"""A net as a standalone program, from uint8 RGB crops to probabilities."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...data.preparation import normalise
from ...formats.weights import Weights
from ...net.fold import fold
from ...net.graph import Graph
from ...net.scores import Scores
from .module import Net, lower, tensors_of

Runner = Callable[[np.ndarray], np.ndarray]
_FREE_BATCH = {"images": {0: torch.export.Dim.DYNAMIC}}


class Standalone(torch.nn.Module):
    mean: Tensor

    def __init__(
        self, graph: Graph, weights: Weights, scores: Scores, mean: np.ndarray, scale: float
    ) -> None:
        super().__init__()
        graph, weights = fold(graph.up_to(scores.blob), weights)
        self._input, self._scores, self._scale = graph.sources[0].tops[0], scores, scale
        self.net = Net(lower(graph, tensors_of(graph, weights, torch.device("cpu"))))
        self.register_buffer("mean", torch.tensor(mean))
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        pixels = normalise(images.float().flip(3), self.mean, self._scale)
        blobs, _ = self.net({self._input: pixels.permute(0, 3, 1, 2)})
        scores, divisor = blobs[self._scores.blob].flatten(1), self._scores.divisor
        return scores / divisor if divisor else scores.softmax(1)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters report on their own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
    logger.setLevel(level)


def _traced(module: Standalone, example: np.ndarray) -> Any:
    return torch.export.export(module, (torch.from_numpy(example),), dynamic_shapes=_FREE_BATCH)


def to_pt2(
    module: Standalone, example: np.ndarray, about: Mapping[str, Any]
) -> tuple[bytes, Runner]:
    """The file's bytes, and a function that runs those bytes."""
    buffer = io.BytesIO()
    with _quiet():
        program = _traced(module, example)
        for node in program.graph.nodes:  # these would record this machine's paths
            node.meta.pop("stack_trace", None)
        extra = {f"{key}.json": json.dumps(value) for key, value in about.items()}
        torch.export.save(program, buffer, extra_files=extra)
        buffer.seek(0)
        loaded = torch.export.load(buffer).module()
    return buffer.getvalue(), lambda crops: loaded(torch.from_numpy(crops)).numpy()


def to_onnx(
    module: Standalone, example: np.ndarray, about: Mapping[str, Any]
) -> tuple[bytes, Runner]:
    import onnxruntime

    with _quiet():
        program = torch.onnx.export(
            _traced(module, example),
            input_names=["images"],
            output_names=["probabilities"],
            dynamic_shapes={"images": {0: "batch"}},
            verbose=False,
        )
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()
    program.model.metadata_props.update({key: json.dumps(value) for key, value in about.items()})
    data = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    return data, lambda crops: session.run(None, {"images": crops})[0]
