"""A net as a standalone program, from uint8 RGB crops to probabilities."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from ...data.preparation import normalise
from ...formats import wire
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


def write_pt2(
    module: Standalone, example: np.ndarray, about: Mapping[str, Any], file: BinaryIO
) -> None:
    with _quiet():
        program = _traced(module, example)
        for node in program.graph.nodes:  # these would record this machine's paths
            node.meta.pop("stack_trace", None)
        extra = {f"{key}.json": json.dumps(value) for key, value in about.items()}
        torch.export.save(program, file, extra_files=extra)


def open_pt2(path: Path) -> Runner:
    with _quiet(), path.open("rb") as file:
        loaded = torch.export.load(file).module()
    return lambda crops: loaded(torch.from_numpy(crops)).numpy()


def write_onnx(
    module: Standalone, example: np.ndarray, about: Mapping[str, Any], file: BinaryIO
) -> None:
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
    wire.put(file, _onnx_pieces(program))


def _onnx_pieces(program: Any) -> list[wire.Piece]:
    """The weights go to the file from where they are. The library would copy them three times."""
    import onnx

    weights, initializers = [], program.model.graph.initializers
    for name, value in list(initializers.items()):
        if value.const_value.dtype == onnx.TensorProto.FLOAT:
            array = initializers.pop(name).const_value.numpy()
            tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=onnx.TensorProto.FLOAT)
            raw = wire.nested(tensor.RAW_DATA_FIELD_NUMBER, [array])
            weights += wire.nested(
                onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString(), *raw]
            )
    model = program.model_proto
    graph = wire.nested(model.GRAPH_FIELD_NUMBER, [model.graph.SerializeToString(), *weights])
    model.ClearField("graph")
    return [model.SerializeToString(), *graph]


def open_onnx(path: Path) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Either would copy the weights, for the sake of a speed that a few probes do not need.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda crops: session.run(None, {"images": crops})[0]
