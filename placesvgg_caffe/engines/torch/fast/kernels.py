"""The only use of PyTorch's private operators, each with a public equivalent.

They reach oneDNN directly. That lays a weight out once instead of on every call, fuses the
ReLU, and avoids MKL, whose matrix product runs at under half speed on AMD processors.
"""

import platform
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

Pair = tuple[int, int]


def has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 natively. Emulating it is slower than float32."""
    probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, probe, lambda: False)() for probe in probes)


@cache
def _works() -> bool:
    if platform.machine() not in ("x86_64", "AMD64") or not torch.backends.mkldnn.is_available():
        return False
    ones, geometry = torch.ones(1, 1, 1, 1), ([0, 0], [1, 1], [1, 1], 1)
    try:
        mkldnn = torch.ops.mkldnn
        weight = mkldnn._reorder_convolution_weight(ones, *geometry, [1, 1, 1, 1])
        mkldnn._get_mkldnn_serialized_md(weight)
        mkldnn._convolution_pointwise(ones, weight, None, *geometry, "relu", [], "")
        mkldnn._linear_pointwise(ones[0, 0], ones[0, 0], None, "relu", [], "")
    except (AttributeError, RuntimeError, TypeError):
        return False
    return True


def has_onednn(weight: Tensor) -> bool:
    supported = weight.dtype == torch.float32 or has_bfloat16()
    return weight.device.type == "cpu" and supported and _works()


class Convolution:
    """A convolution with fixed weights and no gradient, for channels-last inputs."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        relu: bool = False,
        groups: int = 1,
        stride: Pair = (1, 1),
        pad: Pair = (0, 0),
        dilation: Pair = (1, 1),
    ) -> None:
        self._onednn = has_onednn(weight)
        self._weight = weight if self._onednn else weight.to(memory_format=torch.channels_last)
        self._bias, self._relu = bias, relu
        self._geometry = (pad, stride, dilation, groups)
        self._layouts: dict[bytes, Tensor] = {}
        self._by_input: dict[tuple[int, ...], Tensor] = {}

    def _laid_out_for(self, x: Tensor) -> Tensor:
        """oneDNN chooses a weight's layout by the input's shape and the threads. Given another
        layout, it converts on every call, which can take ten times as long as the product."""
        key = (*x.shape, torch.get_num_threads())
        if key not in self._by_input:
            plain = self._weight.to_dense()
            weight = torch.ops.mkldnn._reorder_convolution_weight(plain, *self._geometry, x.shape)
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(weight).numpy().tobytes()
            self._by_input[key] = self._weight = self._layouts.setdefault(layout, weight)
        return self._by_input[key]

    def __call__(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """`addend` is added before the ReLU, and may be overwritten."""
        x = x.to(self._weight.dtype)
        if not self._onednn:
            pad, stride, dilation, groups = self._geometry
            y = functional.conv2d(x, self._weight, self._bias, stride, pad, dilation, groups)
            y = y if addend is None else y.add_(addend)
            return y.relu_() if self._relu else y
        operands = (x, self._laid_out_for(x), self._bias, *self._geometry)
        activation = "relu" if self._relu else "none"
        if addend is None:
            return torch.ops.mkldnn._convolution_pointwise(*operands, activation, [], "")
        addend = addend.to(x.dtype).contiguous(memory_format=torch.channels_last)
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            addend, *operands, "add", 1.0, "relu" if self._relu else None, [], ""
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """A fully connected layer with no gradient."""
    x = x.to(weight.dtype)
    if has_onednn(weight):
        activation = "relu" if relu else "none"
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], "")
    y = functional.linear(x, weight, bias)
    return y.relu_() if relu else y
