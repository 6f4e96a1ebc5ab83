"""How each family wires its modules, which is all that a checkpoint does not say."""

from collections.abc import Callable
from typing import NamedTuple

from .assembly import Assembly

_MOBILE_STRIDES = (1, 2, 2, 2, 1, 2, 1)  # of the first block of each stage
_MOBILE_BLOCKS = (1, 2, 3, 4, 3, 3, 1)  # in each stage, which torchvision's names do not show

Units = list[tuple[str, str]]  # each convolution with its BatchNorm


def _resnet(net: Assembly) -> str:
    x = net.halve(net.unit("data", "conv1", "bn1", "ReLU", stride=2), "maxpool", "MAX", 3)
    for stage, name in enumerate(net.children("layer{}", first=1)):
        for place, block in enumerate(net.children(name + ".{}")):
            x = _residual(net, x, block, stride=2 if stage and not place else 1)
    return x


def _residual(net: Assembly, x: str, block: str, stride: int) -> str:
    convolutions = net.children(block + ".conv{}", first=1)
    strided = next(name for name in convolutions if net.kernel(name) > 1)
    y = x
    for number, name in enumerate(convolutions, 1):
        then = "ReLU" if name != convolutions[-1] else None
        y = net.unit(y, name, f"{block}.bn{number}", then, stride if name == strided else 1)
    if net.has(f"{block}.downsample.0"):
        x = net.unit(x, f"{block}.downsample.0", f"{block}.downsample.1", None, stride)
    return net.add(f"{block}_relu", "ReLU", net.add(block, "Eltwise", y, x), in_place=True)


def _densenet(net: Assembly) -> str:
    x = net.unit("data", "features.conv0", "features.norm0", "ReLU", stride=2)
    x = net.halve(x, "features.pool0", "MAX", 3)
    for number, block in enumerate(net.children("features.denseblock{}", first=1), 1):
        for name in net.children(block + ".denselayer{}", first=1):
            y = net.normalise(x, f"{name}.norm1", "ReLU", in_place=False)
            y = net.convolve(net.unit(y, f"{name}.conv1", f"{name}.norm2", "ReLU"), f"{name}.conv2")
            x = net.add(name, "Concat", x, y, channels=net.channels[x] + net.channels[y])
        transition = f"features.transition{number}"
        if net.has(f"{transition}.conv"):
            x = net.normalise(x, f"{transition}.norm", "ReLU", in_place=False)
            x = net.halve(net.convolve(x, f"{transition}.conv"), f"{transition}.pool", "AVE", 2)
    return net.normalise(x, "features.norm5", "ReLU", in_place=False)


def _inverted_residual(net: Assembly, x: str, block: str, units: Units, stride: int) -> str:
    *widening, depthwise, narrowing = units
    if net.kernel(depthwise[0]) != 3:  # as in MnasNet and EfficientNet, which have the same names
        raise KeyError(f"a 3 x 3 kernel in {depthwise[0]}")
    y = x
    for unit in widening:
        y = net.unit(y, *unit, "ReLU6")
    y = net.unit(net.unit(y, *depthwise, "ReLU6", stride), *narrowing, None)
    fits = stride == 1 and net.channels[x] == net.channels[y]
    return net.add(block, "Eltwise", y, x) if fits else y


def _timm_mobilenet(net: Assembly) -> str:
    x = net.unit("data", "conv_stem", "bn1", "ReLU6", stride=2)
    for stage, stride in zip(net.children("blocks.{}"), _MOBILE_STRIDES):
        for place, block in enumerate(net.children(stage + ".{}")):
            widens = net.has(f"{block}.conv_pwl")
            kinds = ("pw", "dw", "pwl") if widens else ("dw", "pw")
            units = [(f"{block}.conv_{kind}", f"{block}.bn{n}") for n, kind in enumerate(kinds, 1)]
            x = _inverted_residual(net, x, block, units, 1 if place else stride)
    return net.unit(x, "conv_head", "bn2", "ReLU6")


def _torchvision_mobilenet(net: Assembly) -> str:
    x = net.unit("data", "features.0.0", "features.0.1", "ReLU6", stride=2)
    stages = zip(_MOBILE_STRIDES, _MOBILE_BLOCKS)
    strides = [1 if place else stride for stride, blocks in stages for place in range(blocks)]
    for number, stride in enumerate(strides, 1):
        inner = f"features.{number}.conv"
        count = 2 if net.has(f"{inner}.1.0") else 1  # of its units that have an activation
        units = [(f"{inner}.{n}.0", f"{inner}.{n}.1") for n in range(count)]
        units.append((f"{inner}.{count}", f"{inner}.{count + 1}"))
        x = _inverted_residual(net, x, f"features.{number}", units, stride)
    return net.unit(x, "features.18.0", "features.18.1", "ReLU6")


class Family(NamedTuple):
    name: str
    stem: str  # the module that reads the image
    # The architectures that are wired like this. Others have the same tensors, and are not.
    architectures: str
    wire: Callable[[Assembly], str]


FAMILIES = (
    Family("ResNet", "conv1", r"(wide_)?resnex?t\d+(_2|_\d+x\d+d)?", _resnet),
    Family("DenseNet", "features.conv0", r"densenet\d+", _densenet),
    Family("MobileNetV2", "conv_stem", r"mobilenetv2_\d+d?", _timm_mobilenet),
    Family("MobileNetV2", "features.0.0", r"mobilenet_?v2", _torchvision_mobilenet),
)
