"""The sliding window of a convolution or a pooling layer, with Caffe's rounding."""

from dataclasses import dataclass

from ..formats.schema import Message
from ..runtime.errors import InputError, Unsupported

Pair = tuple[int, int]


@dataclass(frozen=True)
class Window:
    kernel: Pair
    stride: Pair
    pad: Pair
    dilation: Pair
    output: Pair

    @property
    def leaves_gaps(self) -> bool:
        """Whether it steps over pixels, in which case its last place may hold none."""
        return any(stride > kernel for stride, kernel in zip(self.stride, self.kernel))


def _pair(param: Message, field: str, default: int) -> Pair:
    stem = field.removesuffix("_size")
    value = getattr(param, field)
    if isinstance(value, int):  # Pooling's fields are not repeated
        value = [value] if param.HasField(field) else []
    given = list(value)
    sides = [f"{stem}_h", f"{stem}_w"] if field != "dilation" else []
    if any(param.HasField(side) for side in sides):
        if given:
            raise InputError(f"give {field}, or {stem}_h and {stem}_w, but not both")
        given = [getattr(param, side) for side in sides]
    if len(given) > 2:
        raise Unsupported(f"a {field} of {len(given)} values")
    pair = (given[0], given[-1]) if given else (default, default)
    if field != "pad" and 0 in pair:
        raise InputError(f"{field} is missing or zero")
    return pair


def _fitted(kernel: Pair, stride: Pair, pad: Pair, dilation: Pair, output: list[int]) -> Window:
    if min(output) < 1:
        raise InputError(f"its {kernel[0]} x {kernel[1]} kernel is larger than its input")
    return Window(kernel, stride, pad, dilation, (output[0], output[1]))


def convolution_window(param: Message, size: tuple[int, ...]) -> Window:
    kernel, stride = _pair(param, "kernel_size", 0), _pair(param, "stride", 1)
    pad, dilation = _pair(param, "pad", 0), _pair(param, "dilation", 1)
    output = [
        (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, k, s, p, d in zip(size, kernel, stride, pad, dilation)
    ]
    return _fitted(kernel, stride, pad, dilation, output)


def deconvolution_window(param: Message, size: tuple[int, ...]) -> Window:
    kernel, stride = _pair(param, "kernel_size", 0), _pair(param, "stride", 1)
    pad, dilation = _pair(param, "pad", 0), _pair(param, "dilation", 1)
    output = [
        s * (n - 1) + d * (k - 1) + 1 - 2 * p
        for n, k, s, p, d in zip(size, kernel, stride, pad, dilation)
    ]
    return Window(kernel, stride, pad, dilation, (output[0], output[1]))


def pooling_window(param: Message, size: tuple[int, ...], rounds_up: bool) -> Window:
    kernel = (size[0], size[1]) if param.global_pooling else _pair(param, "kernel_size", 0)
    stride, pad = _pair(param, "stride", 1), _pair(param, "pad", 0)
    return _pooled(size, kernel, stride, pad, rounds_up)


def pyramid_windows(levels: int, size: tuple[int, ...]) -> list[Window]:
    """Level n aims at 2^n bins a side. Caffe's padding can leave it fewer."""
    windows = []
    for level in range(levels):
        bins = 2**level
        height, width = (-(-side // bins) for side in size)
        pad = ((height * bins - size[0] + 1) // 2, (width * bins - size[1] + 1) // 2)
        windows.append(_pooled(size, (height, width), (height, width), pad, rounds_up=True))
    return windows


def _pooled(
    size: tuple[int, ...], kernel: Pair, stride: Pair, pad: Pair, rounds_up: bool
) -> Window:
    if pad[0] >= kernel[0] or pad[1] >= kernel[1]:
        raise InputError("pad must be smaller than the kernel")
    output = []
    for n, k, s, p in zip(size, kernel, stride, pad):
        round_up = s - 1 if rounds_up else 0
        count = (n + 2 * p - k + round_up) // s + 1
        # Only a padded layer drops a last window that starts beyond the image.
        starts_beyond = (count - 1) * s >= n + p
        output.append(count - 1 if any(pad) and starts_beyond else count)
    return _fitted(kernel, stride, pad, (1, 1), output)
