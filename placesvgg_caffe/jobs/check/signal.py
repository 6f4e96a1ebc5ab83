"""Whether an image's signal survives the initial weights, estimated without running the net."""

from math import prod, sqrt

import numpy as np

from ...data.fed_net import FedNet
from ...formats.fillers import moments
from ...formats.graph import Layer
from ...formats.schema import choice
from ...formats.weights import Weights

# The paper's VGG-11, which does learn, comes to 0.002; its VGG-13 from scratch to 0.0001.
DEAD = 5e-4
_PIXEL_SPREAD = 70.0  # of photographs, in grey levels
_MAX_POOL_GAIN = 1.4


def weakest_signal(net: FedNet, given: Weights) -> float:
    """How much the scores vary from image to image, at the loss where they vary least."""
    spread = {layer.tops[0]: _PIXEL_SPREAD * abs(feed.scale) for layer, feed in net.feeds}
    last = {layer.bottoms[0] for layer in net.graph.layers if layer.type.endswith("Loss")}
    for layer in net.graph.layers:
        if layer.bottoms:
            inputs = [spread.get(name, 1.0) for name in layer.bottoms]
            gain = _gain(layer, given)
            # A last layer of zeros still learns, as long as a signal reaches it.
            gain = gain or float(bool(last & set(layer.tops)))
            spread |= dict.fromkeys(
                layer.tops, 1.0 if layer.type == "BatchNorm" else max(inputs) * gain
            )
    return min((spread[name] for name in last if name in spread), default=1.0)


def _gain(layer: Layer, given: Weights) -> float:
    if layer.type in ("Convolution", "InnerProduct"):
        weight = layer.params[0]
        if layer.name in given:
            values = given[layer.name][0].ravel()
            size = float(np.sqrt(np.mean(np.square(values[:: len(values) // 100_003 + 1]))))
        else:
            size = float(np.hypot(*moments(weight)))
        outputs = getattr(
            layer.spec, "convolution_param" if layer.window else "inner_product_param"
        )
        return size * sqrt(prod(weight.shape) / outputs.num_output)
    if layer.type == "Pooling" and choice(layer.spec.pooling_param, "pool") == "MAX":
        return _MAX_POOL_GAIN
    return sqrt(0.5) if layer.type == "ReLU" else 1.0
