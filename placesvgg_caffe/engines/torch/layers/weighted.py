"""Layers that multiply their input by weights, in the precision of those."""

from torch import Tensor
from torch.nn import functional

from ....net.graph import Layer
from ....net.window import deconvolution_window
from .base import LayerModule


class Weighted(LayerModule):
    may_be_overwritten = True
    weight: Tensor
    bias: Tensor | None


class Convolution(Weighted):
    def read(self, layer: Layer) -> None:
        assert layer.window
        self.optional("bias")
        self.stride, self.pad = layer.window.stride, layer.window.pad
        self.dilation, self.groups = layer.window.dilation, layer.groups

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        geometry = (self.stride, self.pad, self.dilation, self.groups)
        return functional.conv2d(x, self.weight, self.bias, *geometry)


class Deconvolution(Weighted):
    def read(self, layer: Layer) -> None:
        self.optional("bias")
        window = deconvolution_window(layer.settings, layer.inputs[0][2:])
        self.stride, self.pad = window.stride, window.pad
        self.dilation, self.groups = window.dilation, layer.settings.group

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        return functional.conv_transpose2d(
            x, self.weight, self.bias, self.stride, self.pad, 0, self.groups, self.dilation
        )


class InnerProduct(Weighted):
    def read(self, layer: Layer) -> None:
        self.optional("bias")
        self.axis, self.is_transposed = layer.settings.axis, layer.settings.transpose

    def matrix(self) -> Tensor:
        """Outputs x inputs."""
        return self.weight.T if self.is_transposed else self.weight

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(self.axis).to(self.weight.dtype)
        return functional.linear(rows, self.matrix(), self.bias)


MODULES = [Convolution, Deconvolution, InnerProduct]
ALIASES = {"ConvolutionDepthwise": Convolution, "DepthwiseConvolution": Convolution}
