"""Steps with the same values and gradients as the lowered ones."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from ....net.graph import Layer, is_handed_on
from ..layers.batch_norms import BatchNorm
from ..layers.normalising import Scale
from ..layers.weighted import Convolution
from ..module import Step
from . import narrow, winograd

_WINOGRAD_PIXELS = 2000  # transforming the weights costs as much as convolving some 500


def for_training(steps: Sequence[Step]) -> list[Step]:
    rewritten = [_forgetting_input(_by_winograd(step)) for step in steps]
    return rectifying_in_place(_scaling_at_once(rewritten))


def is_plain_max_pool(layer: Layer) -> bool:
    """A max pooling none of whose windows is empty."""
    return layer.traits.pools == "max" and layer.window is not None and not layer.window.leaves_gaps


def rectifying_in_place(given: Sequence[Step]) -> list[Step]:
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
    if not isinstance(module, Convolution) or not winograd.suits_training(layer, module.weight):
        return step
    batch, _, height, width = layer.outputs[0]
    if batch * height * width < _WINOGRAD_PIXELS:
        return step
    return Step(layer, _WinogradConvolution(layer, list(module.parameters())))


class _ForgetfulMaxPool(nn.Module):
    """The gradient needs only the places of the maxima. PyTorch would keep the input too, which
    is half of all that a VGG keeps, and each place in 64 bits."""

    def __init__(self, plain: nn.Module) -> None:
        super().__init__()
        self.plain = plain

    def forward(self, x: Tensor) -> Tensor:
        with saved_tensors_hooks(_without_values, lambda restore: restore()):
            return self.plain(x)


def _without_values(kept: Tensor) -> Callable[[], Tensor]:
    if kept.is_floating_point():
        return partial(kept.detach().new_empty(0).new_empty_strided, kept.shape, kept.stride())
    # A GPU would have to be waited for.
    if kept.is_cuda or kept.amax() >= 1 << 16:
        return lambda: kept
    return kept.to(torch.uint16).long


def _forgetting_input(step: Step) -> Step:
    is_max_pool = step.layer.traits.pools == "max"
    return Step(step.layer, _ForgetfulMaxPool(step.module)) if is_max_pool else step
