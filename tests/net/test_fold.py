"""Folding BatchNorm and Scale away leaves a net's outputs as they are."""

import numpy as np
import pytest
import torch
from helpers import graph_of, input_layer, layer, random_weights

from placesvgg_caffe.engines.torch.module import Net, lower, tensors_of
from placesvgg_caffe.net.building import build_graph
from placesvgg_caffe.net.fold import fold
from placesvgg_caffe.net.passes import as_deploy


def conv(name, extra="", settings=""):
    settings = f"convolution_param {{ num_output: 4 kernel_size: 1 {settings} }}"
    return layer("Convolution", name, "data", extra=f"{extra} {settings}")


def linear(settings=""):
    settings = f"inner_product_param {{ num_output: 4 {settings} }}"
    return layer("InnerProduct", "a", "data", extra=settings)


NORM = layer("BatchNorm", "bn", "a", "a")
SCALE = layer("Scale", "scale", "a", "b", "scale_param { bias_term: true }")
TIED = 'param { name: "tied" }'
CASES = {
    "both": (conv("a") + NORM + SCALE, "a"),
    "no bias": (conv("a", settings="bias_term: false") + NORM + layer("Scale", "s", "a"), "a"),
    "bias": (conv("a") + NORM + layer("Bias", "shift", "a"), "a"),
    "fully connected": (linear() + NORM + SCALE, "a"),
    "transposed": (linear("transpose: true") + NORM, "a bn"),
    "shared weights": (conv("a", TIED) + NORM + conv("twin", TIED), "a twin"),
    "also read elsewhere": (conv("a") + SCALE + layer("Eltwise", "sum", "a b"), "a scale sum"),
    "after a ReLU": (conv("a") + layer("ReLU", "relu", "a", "a") + NORM, "a relu bn"),
    "along rows": (conv("a") + layer("Scale", "s", "a", extra="scale_param { axis: 2 }"), "a s"),
    "batch statistics": (conv("a") + layer("BatchNorm", "bn", "a", extra="phase: TRAIN"), "a bn"),
    "on the input": (layer("BatchNorm", "bn", "data"), "bn"),
}


@pytest.mark.parametrize("name", CASES)
def test_fold(name):
    text, left = CASES[name]
    graph = graph_of(input_layer(data=(3, 4, 4, 4)) + text)
    weights = random_weights(graph)
    if "twin" in weights:
        weights["twin"][0] = weights["a"][0]
    folded, new_weights = fold(graph, weights)
    assert [item.name for item in folded.computed] == left.split()
    written = build_graph(as_deploy(folded), "net")  # it is a net that can be written out
    data = torch.randn(graph.shapes["data"], generator=torch.Generator().manual_seed(0))
    before, after = (
        Net(lower(net, tensors_of(net, blobs, torch.device("cpu"))))({"data": data})[0]
        for net, blobs in ((graph, weights), (written, new_weights))
    )
    assert written.outputs == graph.outputs
    for blob in graph.outputs:
        np.testing.assert_allclose(after[blob], before[blob], atol=1e-5)
