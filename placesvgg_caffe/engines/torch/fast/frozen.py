"""Steps for weights that no longer change. They have the lowered ones' values, and no gradients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil, prod

import torch
from torch import Tensor, nn

from ....net.graph import Layer, is_handed_on
from ....net.traits import Mixture
from ....net.window import Pair, Window
from ..layers.normalising import LRN
from ..layers.weighted import Convolution, InnerProduct
from ..module import Step
from . import kernels, winograd
from .rewrites import is_plain_max_pool, rectifying_in_place
from .strides import striding_early

_SUM = Mixture((1.0, 1.0))
_LRN_BLOCK = 16  # channels
_WINOGRAD_PIXELS = 500  # in one pass, below which reading its larger weights costs too much


def frozen(steps: Sequence[Step], by_winograd: bool) -> list[Step]:
    """The last step's top is the only one that the caller may read."""
    fused, result = list(_fused(steps)), []
    strided = striding_early([layer for layer, _, _ in fused])
    for (layer, thinning), (_, module, relu) in zip(strided, fused):
        if type(module) is Convolution:
            module = FrozenConvolution(layer, module, relu, thinning, by_winograd)
        elif type(module) is InnerProduct:
            module = _FrozenInnerProduct(module, relu)
        elif is_plain_max_pool(layer) and layer.window and max(layer.window.kernel) <= 3:
            module = _SmallMaxPool(layer.window)
        elif isinstance(module, LRN) and not module.is_within_channel:
            module = FrozenLRN(module, layer.inputs[0][1])
        result.append(Step(layer, module))
    return rectifying_in_place(result)


def _fused(steps: Sequence[Step]) -> Iterator[tuple[Layer, nn.Module, bool]]:
    """Products take in a sum and a ReLU after them. Each step comes with whether it rectifies."""
    layers, index = [step.layer for step in steps], 0
    while index < len(steps):
        (layer, module), relu = steps[index], False
        if type(module) in (Convolution, InnerProduct):
            if addend := _addend(steps, index):
                index += 1
                layer = replace(layer, bottoms=[*layer.bottoms, addend])
            relu = is_handed_on(layers, index) and layers[index + 1].traits.rectifies
            index += relu
            layer = replace(layer, tops=layers[index].tops)
        yield layer, module, relu
        index += 1


def _addend(steps: Sequence[Step], index: int) -> str | None:
    """The blob that the next layer adds to a convolution's output, if it can be overwritten."""
    if not isinstance(steps[index].module, Convolution) or index + 1 == len(steps):
        return None
    layer, adder = steps[index].layer, steps[index + 1].layer
    others = [name for name in adder.bottoms if name not in (*layer.tops, *layer.bottoms)]
    if adder.traits.mixture != _SUM or layer.tops[0] not in adder.bottoms or not others:
        return None
    later = {name for step in steps[index + 2 :] for name in step.layer.bottoms}
    if not later.isdisjoint(set(adder.bottoms) - set(adder.tops)):
        return None
    # Other layers may hand on their input, or a view of it, under a new name.
    touching = [x for x, _ in steps[:index] if others[0] in (*x.tops, *x.bottoms)]
    is_own = all(
        x.traits.multiplies or x.traits.rectifies or x.traits.pools or x.traits.mixture == _SUM
        for x in touching
    )
    return others[0] if is_own and any(others[0] in x.tops for x in touching) else None


class FrozenConvolution(nn.Module):
    def __init__(
        self, layer: Layer, plain: Convolution, relu: bool, thinning: Pair, by_winograd: bool
    ) -> None:
        """`thinning` is the steps in which it takes the pixels of `plain`'s output."""
        super().__init__()
        assert layer.window
        self.weight, self.bias, self.relu = plain.weight, plain.bias, relu
        self._pad, self._groups, self._thinning = plain.pad, plain.groups, thinning
        geometry = (plain.groups, layer.window.stride, plain.pad, plain.dilation)
        self._convolve = kernels.Convolution(plain.weight, plain.bias, relu, *geometry)
        self._suits_winograd = by_winograd and winograd.suits(layer, plain.weight)

    def new_multiply(self) -> winograd.Multiply:
        return winograd.Multiply(self.weight, self.bias, self._groups)

    @cached_property
    def multiply(self) -> winograd.Multiply:
        return self.new_multiply()

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """`addend` is added before the ReLU, and may be overwritten."""
        x = x.to(self.weight.dtype).contiguous(memory_format=torch.channels_last)
        if addend is not None:
            addend = addend[:, :, :: self._thinning[0], :: self._thinning[1]]
        if self._suits_winograd and len(x) * prod(x.shape[2:]) >= _WINOGRAD_PIXELS:
            return winograd.convolve(x, self.multiply, self._pad, self.relu, addend)
        return self._convolve(x, addend)


class _FrozenInnerProduct(nn.Module):
    def __init__(self, plain: InnerProduct, relu: bool) -> None:
        super().__init__()
        self.weight, self.bias = plain.matrix().contiguous(), plain.bias
        self.axis, self.relu = plain.axis, relu

    def forward(self, x: Tensor) -> Tensor:
        return kernels.linear(x.flatten(self.axis), self.weight, self.bias, self.relu)


class _SmallMaxPool(nn.Module):
    """One axis after the other. PyTorch's own also records where each maximum was."""

    def __init__(self, window: Window) -> None:
        super().__init__()
        self._axes = list(zip((2, 3), window.kernel, window.stride, window.pad, window.output))

    def forward(self, x: Tensor) -> Tensor:
        for geometry in self._axes:
            x = _max_along(x, *geometry)
        return x


def _max_along(x: Tensor, axis: int, kernel: int, stride: int, pad: int, count: int) -> Tensor:
    def along(tensor: Tensor, *span: int) -> Tensor:
        return tensor[(slice(None),) * axis + (slice(*span),)]

    # Each tap of the window reaches the image for a run of the outputs.
    taps = []
    for offset in range(-pad, kernel - pad):
        first, stop = (
            max(0, -(offset // stride)),
            min(count, (x.shape[axis] - 1 - offset) // stride + 1),
        )
        if first < stop:
            values = along(x, first * stride + offset, (stop - 1) * stride + offset + 1, stride)
            taps.append((first, stop, values))
    taps.sort(key=lambda tap: tap[0] - tap[1])
    whole = [values for first, stop, values in taps[:2] if stop - first == count]
    if whole:
        out = torch.maximum(whole[0], whole[-1])
    else:
        out = torch.full_like(along(x, 0, 1), -torch.inf).repeat_interleave(count, axis)
    for first, stop, values in taps[len(whole) :]:
        part = along(out, first, stop)
        torch.maximum(part, values, out=part)
    return out


class FrozenLRN(nn.Module):
    """Its sum over neighbouring channels is a product with a band matrix. For many channels that
    is a convolution along blocks of them, which skips most of the matrix's zeros."""

    def __init__(self, plain: LRN, channels: int) -> None:
        super().__init__()
        self._plain, reach = plain, plain.size // 2
        has_blocks = channels > 4 * _LRN_BLOCK and channels % _LRN_BLOCK == 0
        self._block = _LRN_BLOCK if has_blocks else channels
        beside = ceil(reach / self._block) if has_blocks else 0
        own, taps = torch.arange(self._block), torch.arange(-beside, beside + 1)
        apart = own[:, None, None] - own[:, None] - self._block * taps
        band = (apart.abs() <= reach) * (plain.alpha / plain.size)
        bias = torch.full((self._block,), plain.k)
        self._sum = kernels.Convolution(band[:, :, None], bias, pad=(0, beside))

    def forward(self, given: Tensor) -> Tensor:
        if not kernels.has_onednn(given):
            return self._plain(given)
        x = given.float().permute(0, 2, 3, 1)
        squares = (x * x).reshape(1, -1, x.shape[3] // self._block, self._block)
        base = self._sum(squares.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).reshape(x.shape)
        if self._plain.beta == 0.75:  # as in nearly every net
            factor = base.rsqrt_().mul_(base.sqrt())
        else:
            factor = base.log_().mul_(-self._plain.beta).exp_()
        return factor.mul_(x).permute(0, 3, 1, 2).to(given.dtype)
