"""Steps with the same values as the lowered ones, and for training the same gradients."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from ....net.graph import Layer, is_handed_on
from ..layers.batch_norms import BatchNorm
from ..layers.normalising import Scale
from ..layers.weighted import Convolution, InnerProduct
from ..module import Step
from . import kernels, narrow, winograd

_WINOGRAD_PIXELS = 2000  # transforming the weights costs as much as convolving some 500


def for_training(steps: Sequence[Step]) -> list[Step]:
    return _rectifying_in_place(_scaling_at_once([_by_winograd(step) for step in steps]))


def frozen(steps: Sequence[Step]) -> list[Step]:
    """For weights that no longer change. These steps have no backward pass."""
    layers, fused = [step.layer for step in steps], []
    is_taken = False
    for index, (layer, module) in enumerate(steps):
        if is_taken:
            is_taken = False
        elif type(module) in _FROZEN:
            is_taken = is_handed_on(layers, index) and layers[index + 1].traits.rectifies
            tops = layers[index + 1].tops if is_taken else layer.tops
            fused.append(Step(replace(layer, tops=tops), _FROZEN[type(module)](module, is_taken)))
        else:
            fused.append(Step(layer, _Halving() if _halves(layer) else module))
    return _rectifying_in_place(fused)


def is_plain_max_pool(layer: Layer) -> bool:
    """A max pooling none of whose windows is empty."""
    return layer.traits.pools == "max" and layer.window is not None and not layer.window.leaves_gaps


def _rectifying_in_place(given: Sequence[Step]) -> list[Step]:
    steps, layers = list(given), [step.layer for step in given]
    for index in range(1, len(steps)):
        may_overwrite = getattr(steps[index - 1].module, "may_be_overwritten", False)
        if not (layers[index].traits.rectifies and may_overwrite):
            continue
        if not is_handed_on(layers, index - 1):
            continue
        relu = nn.ReLU(inplace=True)
        if is_handed_on(layers, index) and is_plain_max_pool(layers[index + 1]):
            # The two commute, and after the pooling there is a quarter as much to rectify.
            steps[index] = Step(layers[index], nn.Identity())
            steps[index + 1] = Step(layers[index + 1], nn.Sequential(steps[index + 1].module, relu))
        else:
            steps[index] = Step(layers[index], relu)
    return steps


class _ScaledBatchNorm(nn.Module):
    may_be_overwritten = True

    def __init__(self, norm: BatchNorm, scale: Scale) -> None:
        super().__init__()
        self.norm, self.scale = norm, scale

    def forward(self, x: Tensor) -> Tensor:
        norm, weight, bias = self.norm, self.scale.weight, self.scale.bias
        if norm.reads_stored or bias is None or not narrow.suits(x):
            return norm.as_in_bvlc(x, weight, bias)
        (mean, variance), count = narrow.statistics(x), x.numel() // x.shape[1]
        norm.gather(mean, variance * count / (count - 1))
        return narrow.Normalise.apply(x, weight, bias, mean, variance, norm.eps)


def _scaling_at_once(given: Sequence[Step]) -> list[Step]:
    """A BatchNorm's own kernel can apply the Scale after it, at no cost."""
    steps, layers = list(given), [step.layer for step in given]
    for index, ((layer, norm), (after, scale)) in enumerate(pairwise(given)):
        if not (isinstance(norm, BatchNorm) and isinstance(scale, Scale) and norm.weight is None):
            continue
        if after.traits.channel_map and scale.weight.dim() == 1 and is_handed_on(layers, index):
            steps[index] = Step(layer, nn.Identity())
            steps[index + 1] = Step(after, _ScaledBatchNorm(norm, scale))
    return steps


class _WinogradConvolution(Convolution):
    def forward(self, x: Tensor) -> Tensor:
        return winograd.Trainable.apply(x.to(self.weight.dtype), self.weight, self.bias, self.pad)


def _by_winograd(step: Step) -> Step:
    layer, module = step
    if not isinstance(module, Convolution) or not winograd.suits(layer, module.weight):
        return step
    batch, _, height, width = layer.outputs[0]
    if batch * height * width < _WINOGRAD_PIXELS:
        return step
    return Step(layer, _WinogradConvolution(layer, list(module.parameters())))


class FrozenConvolution(nn.Module):
    def __init__(self, plain: Convolution, relu: bool) -> None:
        super().__init__()
        self.weight, self.bias, self.relu = plain.weight, plain.bias, relu
        geometry = (plain.groups, plain.stride, plain.pad, plain.dilation)
        self._convolve = kernels.Convolution(plain.weight, plain.bias, relu, *geometry)

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(x.contiguous(memory_format=torch.channels_last))


class _FrozenInnerProduct(nn.Module):
    def __init__(self, plain: InnerProduct, relu: bool) -> None:
        super().__init__()
        self.weight, self.bias = plain.matrix().contiguous(), plain.bias
        self.axis, self.relu = plain.axis, relu

    def forward(self, x: Tensor) -> Tensor:
        return kernels.linear(x.flatten(self.axis), self.weight, self.bias, self.relu)


_FROZEN: dict[type, type[nn.Module]] = {
    Convolution: FrozenConvolution,
    InnerProduct: _FrozenInnerProduct,
}


def _halves(layer: Layer) -> bool:
    window = layer.window
    if layer.traits.pools != "max" or window is None:
        return False
    is_even = all(side % 2 == 0 for side in layer.inputs[0][2:])
    return is_even and (window.kernel, window.stride, window.pad) == ((2, 2), (2, 2), (0, 0))


class _Halving(nn.Module):
    """2 x 2 max pooling. PyTorch's own also records where each maximum was."""

    def forward(self, x: Tensor) -> Tensor:
        rows = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
        return torch.maximum(rows[..., ::2], rows[..., 1::2])
