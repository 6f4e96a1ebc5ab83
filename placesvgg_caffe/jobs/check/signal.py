"""Whether an image's signal survives the initial weights, estimated without running the net."""

from math import sqrt

import numpy as np

from ...data.fed_net import FedNet
from ...formats.weights import Weights
from ...net.fillers import moments
from ...net.graph import Layer

# The paper's VGG-11, which does learn, comes to 0.002; its VGG-13 from scratch to 0.0001.
DEAD = 5e-4
_PIXEL_SPREAD = 70.0  # of photographs, in grey levels
_SAMPLE = 100_003  # of a layer's weights


def weakest_signal(net: FedNet, given: Weights) -> float:
    """How much the scores vary from image to image, at the loss where they vary least."""
    spread = {layer.tops[0]: _PIXEL_SPREAD * abs(feed.scale) for layer, feed in net.feeds}
    if not spread:  # nothing is known of finished values
        return 1.0
    scores = {layer.bottoms[0] for layer in net.graph.layers if layer.kind.is_loss}
    for layer in net.graph.computed:
        gain = _gain(layer, given)
        if not gain and scores.intersection(layer.tops):
            gain = 1.0  # a last layer of zeros still learns, as long as a signal reaches it
        strongest = max(spread.get(name, 1.0) for name in layer.bottoms)
        spread |= dict.fromkeys(layer.tops, 1.0 if layer.traits.normalises else strongest * gain)
    return min((spread[name] for name in scores if name in spread), default=1.0)


def _gain(layer: Layer, given: Weights) -> float:
    if not layer.traits.multiplies:
        return layer.traits.gain
    if layer.name in given:
        values = given[layer.name][0].ravel()
        sample = values[:: len(values) // _SAMPLE + 1]
        size = float(np.sqrt(np.mean(np.square(sample))))
    else:
        weight = layer.params[0]
        size = float(np.hypot(*moments(weight.filler, weight.shape)))
    return size * sqrt(layer.traits.fan_in)
