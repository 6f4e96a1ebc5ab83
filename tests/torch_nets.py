"""Narrow PyTorch nets of each importable family, with the module names of their checkpoints."""

import torch
from torch import nn


def named(**children):
    net = nn.Sequential()
    for name, child in children.items():
        net.add_module(name, child)
    return net


def conv(inputs, outputs, kernel, stride=1, groups=1):
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


def head(name, inputs, classes=7):
    pooled = {"pool": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten()}
    return pooled | {name: nn.Linear(inputs, classes)}


class Residual(nn.Module):
    """`plan` has each convolution's outputs, kernel, stride and groups."""

    def __init__(self, inputs, plan):
        super().__init__()
        self.count, channels = len(plan), inputs
        for number, settings in enumerate(plan, 1):
            self.add_module(f"conv{number}", conv(channels, *settings))
            channels = settings[0]
            self.add_module(f"bn{number}", nn.BatchNorm2d(channels))
        stride = max(settings[2] for settings in plan)
        changes = stride > 1 or channels != inputs
        shortcut = [conv(inputs, channels, 1, stride), nn.BatchNorm2d(channels)]
        self.downsample = nn.Sequential(*shortcut * changes)

    def forward(self, x):
        y = x
        for number in range(1, self.count + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y))
            y = y.relu() if number < self.count else y
        return (y + self.downsample(x)).relu()


def resnet(groups=None):
    """With `groups`, of bottlenecks."""
    channels, stages = 8, {}
    for stage, (width, count) in enumerate([(8, 2), (12, 1), (16, 2)], 1):
        blocks = []
        for place in range(count):
            stride = 2 if stage > 1 and not place else 1
            plan = [(width, 3, stride), (width, 3, 1)]
            if groups:
                plan = [(width, 1, 1), (width, 3, stride, groups), (2 * width, 1, 1)]
            blocks.append(Residual(channels, plan))
            channels = plan[-1][0]
        stages[f"layer{stage}"] = nn.Sequential(*blocks)
    stem = {"conv1": conv(3, 8, 7, 2), "bn1": nn.BatchNorm2d(8), "relu": nn.ReLU()}
    return named(**stem, maxpool=nn.MaxPool2d(3, 2, 1), **stages, **head("fc", channels))


class Dense(nn.Sequential):
    def __init__(self, inputs):
        super().__init__()
        self.norm1, self.relu1, self.conv1 = nn.BatchNorm2d(inputs), nn.ReLU(), conv(inputs, 6, 1)
        self.norm2, self.relu2, self.conv2 = nn.BatchNorm2d(6), nn.ReLU(), conv(6, 4, 3)

    def forward(self, x):
        return torch.cat([x, super().forward(x)], 1)


def densenet():
    features = named(conv0=conv(3, 8, 7, 2), norm0=nn.BatchNorm2d(8), relu0=nn.ReLU())
    features.pool0 = nn.MaxPool2d(3, 2, 1)
    for number in (1, 2, 3):
        features.add_module(
            f"denseblock{number}", named(denselayer1=Dense(8), denselayer2=Dense(12))
        )
        if number < 3:
            parts = named(norm=nn.BatchNorm2d(16), relu=nn.ReLU(), conv=conv(16, 8, 1))
            features.add_module(f"transition{number}", parts.append(nn.AvgPool2d(2)))
    features.norm5 = nn.BatchNorm2d(16)
    return named(features=features, relu=nn.ReLU(), **head("classifier", 16))


class Inverted(nn.Sequential):
    def __init__(self, inputs, outputs, stride, widens, style):
        super().__init__()
        inner = 2 * inputs if widens else inputs
        depthwise, narrowing = conv(inner, inner, 3, stride, inner), conv(inner, outputs, 1)
        active = [conv(inputs, inner, 1)] * widens + [depthwise]
        self.adds = stride == 1 and inputs == outputs
        if style == "torchvision":
            self.conv = nn.Sequential(*map(unit, active), narrowing, nn.BatchNorm2d(outputs))
            return
        kinds = ("pw", "dw", "pwl") if widens else ("dw", "pw")
        for number, (kind, layer) in enumerate(zip(kinds, [*active, narrowing]), 1):
            self.add_module(f"conv_{kind}", layer)
            self.add_module(f"bn{number}", nn.BatchNorm2d(layer.out_channels))
            if layer is not narrowing:
                self.add_module(f"act{number}", nn.ReLU6())

    def forward(self, x):
        return super().forward(x) + x if self.adds else super().forward(x)


def unit(layer):
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU6())


def mobilenet(style):
    channels, stages = 3, []
    for stage, (count, stride) in enumerate(zip((1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1))):
        stages.append([])
        for place in range(count):
            step = 1 if place else stride
            stages[-1].append(Inverted(channels, 4 + stage, step, stage > 0, style))
            channels = 4 + stage
    first, last = unit(conv(3, 3, 3, 2)), unit(conv(channels, 12, 1))
    if style == "torchvision":
        features = nn.Sequential(first, *(block for stage in stages for block in stage), last)
        net = named(features=features, **head("classifier", 12))
        net.classifier = nn.Sequential(nn.Dropout(), net.classifier)
        return net
    return named(
        **dict(zip(("conv_stem", "bn1", "act1"), first)),
        blocks=nn.Sequential(*(nn.Sequential(*stage) for stage in stages)),
        **dict(zip(("conv_head", "bn2", "act2"), last)),
        **head("classifier", 12),
    )


FAMILIES = {
    "ResNet": resnet,
    "ResNeXt": lambda: resnet(groups=4),
    "DenseNet": densenet,
    "timm MobileNetV2": lambda: mobilenet("timm"),
    "torchvision MobileNetV2": lambda: mobilenet("torchvision"),
}


@torch.no_grad()
def settled(family):
    """With statistics and scales of its own, some of which reach ReLU6's ceiling."""
    torch.manual_seed(0)
    net = FAMILIES[family]()
    for norm in (child for child in net.modules() if isinstance(child, nn.BatchNorm2d)):
        norm.momentum = 1
        norm.weight.uniform_(0.5, 1.5)
        norm.bias.uniform_(0, 4)
    images = torch.nn.functional.interpolate(torch.randn(16, 3, 8, 8), 64, mode="bicubic")
    scores = net(images)
    last = [child for child in net.modules() if isinstance(child, nn.Linear)][-1]
    last.bias -= scores.mean(0)  # so that the softmax hides nothing
    return net.eval()
