"""A 1 x 1 convolution with a stride reads only some pixels, so the others need not be computed."""

from collections.abc import Sequence
from dataclasses import replace

from ....net.graph import Layer
from ....net.window import Pair

_EVERY_PIXEL = (1, 1)


def striding_early(given: Sequence[Layer]) -> list[tuple[Layer, Pair]]:
    """Moves such strides into the convolutions before. Each layer comes with the steps in which
    its former output is now taken."""
    layers, steps = list(given), [_EVERY_PIXEL] * len(given)
    for index in reversed(range(len(layers))):
        if not layers[index].convolves:
            continue
        readers = _readers(layers, index)
        wanted = {_steps_of(layers[reader], layers[index].tops[0]) for reader in readers}
        if len(wanted) != 1 or wanted == {_EVERY_PIXEL}:
            continue
        steps[index] = wanted.pop()
        layers[index] = _thinned(layers[index], steps[index])
        for reader in readers:
            layers[reader] = _reading_all_of(layers[reader], layers[index])
    return list(zip(layers, steps))


def _readers(layers: Sequence[Layer], index: int) -> list[int]:
    top, readers = layers[index].tops[0], []
    for later in range(index + 1, len(layers)):
        if top in layers[later].bottoms:
            readers.append(later)
        if top in layers[later].tops:
            break
    return readers


def _steps_of(reader: Layer, blob: str) -> Pair:
    window = reader.window
    if not (reader.convolves and window) or blob in reader.bottoms[1:]:
        return _EVERY_PIXEL
    return window.stride if (window.kernel, window.pad) == ((1, 1), (0, 0)) else _EVERY_PIXEL


def _thinned(layer: Layer, steps: Pair) -> Layer:
    assert layer.window
    down, across = (stride * step for stride, step in zip(layer.window.stride, steps))
    height, width = (-(-length // step) for length, step in zip(layer.window.output, steps))
    window = replace(layer.window, stride=(down, across), output=(height, width))
    return replace(layer, window=window, outputs=[(*layer.outputs[0][:2], height, width)])


def _reading_all_of(reader: Layer, writer: Layer) -> Layer:
    assert reader.window
    window = replace(reader.window, stride=_EVERY_PIXEL)
    return replace(reader, window=window, inputs=writer.outputs)
