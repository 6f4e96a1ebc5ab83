"""The shapes of the nets that the paper compares with, and of ResNets, as deploy nets."""

from collections.abc import Callable, Sequence
from functools import partial

from placesvgg_caffe.formats.schema import Message
from placesvgg_caffe.net import messages

# For each block: 1 x 1; 3 x 3 and what it reads; 5 x 5 and what it reads; after the pooling.
_INCEPTIONS = (
    [(64, 128, 96, 32, 16, 32), (128, 192, 128, 96, 32, 64)],
    [
        (192, 208, 96, 48, 16, 64),
        (160, 224, 112, 64, 24, 64),
        (128, 256, 128, 64, 24, 64),
        (112, 288, 144, 64, 32, 64),
        (256, 320, 160, 128, 32, 128),
    ],
    [(256, 320, 160, 128, 32, 128), (384, 384, 192, 128, 48, 128)],
)


class _Builder:
    """Each method adds layers, and returns the name of their last top."""

    def __init__(self, crop: int) -> None:
        self.net = messages.Net(input=["data"], input_dim=[10, 3, crop, crop])

    def add(self, kind: str, *bottoms: str, in_place: bool = False, **settings: object) -> str:
        name = f"{kind.lower()}{len(self.net.layer)}"
        top = bottoms[0] if in_place else name
        self.net.layer.add(name=name, type=kind, bottom=bottoms, top=[top], **settings)
        return top

    def relu(self, x: str) -> str:
        return self.add("ReLU", x, in_place=True)

    def linear_conv(self, x: str, width: int, kernel: int, stride: int = 1, **more: object) -> str:
        shape = {"kernel_size": [kernel], "stride": [stride], "pad": [kernel // 2]} | more
        return self.add("Convolution", x, convolution_param={"num_output": width} | shape)

    def conv(self, x: str, width: int, kernel: int, stride: int = 1, **more: object) -> str:
        return self.relu(self.linear_conv(x, width, kernel, stride, **more))

    def normalised_conv(self, x: str, width: int, kernel: int, stride: int = 1) -> str:
        x = self.linear_conv(x, width, kernel, stride, bias_term=False)
        self.add("BatchNorm", x, in_place=True)
        return self.add("Scale", x, in_place=True, scale_param={"bias_term": True})

    def pool(self, x: str, stride: int = 2, pad: int = 0) -> str:
        return self.add(
            "Pooling", x, pooling_param={"kernel_size": 3, "stride": stride, "pad": pad}
        )

    def average(self, x: str) -> str:
        return self.add("Pooling", x, pooling_param={"pool": "AVE", "kernel_size": 7})

    def lrn(self, x: str) -> str:
        return self.add("LRN", x, lrn_param={"alpha": 1e-4})

    def fully_connected(self, x: str, width: int) -> str:
        return self.add("InnerProduct", x, inner_product_param={"num_output": width})

    def classifier(self, x: str) -> Message:
        self.add("Softmax", self.fully_connected(x, 205))
        return self.net


def _alexnet() -> Message:
    net = _Builder(227)
    x = net.lrn(net.pool(net.conv("data", 96, 11, 4, pad=[0])))
    x = net.lrn(net.pool(net.conv(x, 256, 5, group=2)))
    for width, groups in ((384, 1), (384, 2), (256, 2)):
        x = net.conv(x, width, 3, group=groups)
    x = net.pool(x)
    for _ in range(2):
        x = net.relu(net.fully_connected(x, 4096))
    return net.classifier(x)


def _googlenet() -> Message:
    net = _Builder(224)
    x = net.lrn(net.pool(net.conv("data", 64, 7, 2)))
    x = net.lrn(net.conv(net.conv(x, 64, 1), 192, 3))
    for stage in _INCEPTIONS:
        x = net.pool(x)
        for one, three, below_three, five, below_five, pooled in stage:
            x = net.add(
                "Concat",
                net.conv(x, one, 1),
                net.conv(net.conv(x, below_three, 1), three, 3),
                net.conv(net.conv(x, below_five, 1), five, 5),
                net.conv(net.pool(x, stride=1, pad=1), pooled, 1),
            )
    return net.classifier(net.average(x))


def _resnet(blocks: Sequence[int]) -> Message:
    net = _Builder(224)
    x = net.pool(net.relu(net.normalised_conv("data", 64, 7, 2)))
    for stage, count in enumerate(blocks):
        width = 64 << stage
        for block in range(count):
            stride = 2 if stage and not block else 1
            shortcut = x if block else net.normalised_conv(x, 4 * width, 1, stride)
            y = net.relu(net.normalised_conv(x, width, 1, stride))
            y = net.relu(net.normalised_conv(y, width, 3))
            x = net.relu(net.add("Eltwise", shortcut, net.normalised_conv(y, 4 * width, 1)))
    return net.classifier(net.average(x))


NETS: dict[str, Callable[[], Message]] = {
    "AlexNet": _alexnet,
    "GoogLeNet": _googlenet,
    "ResNet-50": partial(_resnet, (3, 4, 6, 3)),
    "ResNet-152": partial(_resnet, (3, 8, 36, 3)),
}
