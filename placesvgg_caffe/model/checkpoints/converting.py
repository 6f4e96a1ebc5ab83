"""A checkpoint of one of the families, as a model in stock Caffe layers."""

import re
from pathlib import Path

import numpy as np

from ...data.preparation import Preparation
from ...formats.mean import from_values
from ...net import messages
from ...net.building import build_graph
from ...net.matching import match
from ...runtime.errors import InputError, some
from ..conversion import Conversion, in_stock_caffe
from ..provenance import Provenance, as_typed
from .assembly import Assembly, Tensors
from .config import Config
from .families import FAMILIES, Family

KNOWN = "a torchvision or timm VGG, ResNet, ResNeXt, DenseNet or MobileNetV2"


def family_of(tensors: Tensors) -> Family | None:
    return next((family for family in FAMILIES if f"{family.stem}.weight" in tensors), None)


def require_used_up(left: Tensors, source: str, family: str) -> None:
    if left:
        raise InputError(
            f"{source} holds tensors that a plain {family} has no place for: {some(list(left))}. "
            "Without them it would be another model. If they are not part of it, remove them"
        )


def convert(
    source: str, tensors: Tensors, family: Family, config: Config, labels: Path | None
) -> Conversion:
    """`source` is what the user calls it."""
    named = config.architecture
    if named and not re.fullmatch(family.architectures, named):
        raise InputError(f"{source} is a {named}, which is not {KNOWN} of the plain kind")
    tensors, preparation = _for_caffes_input(tensors, family, config, source)
    assembly = Assembly(tensors, preparation.channels)
    try:
        classifies = assembly.classify(family.wire(assembly))
    except (KeyError, StopIteration, ValueError) as error:
        raise InputError(f"{source} is not {KNOWN}: as a {family.name} it lacks {error}") from None
    require_used_up(assembly.tensors, source, family.name)
    net = messages.Net(name=named or family.name, input=["data"], layer=assembly.layers)
    net.input_dim.extend([10, preparation.channels, *preparation.crop])
    graph = build_graph(net, source)
    outputs = graph.layers[-1].outputs[0][1]
    classes = config.classes(outputs, labels) if classifies else None
    history = Provenance(classes=classes, is_cut_off=not classifies)
    return in_stock_caffe(
        graph, match(graph, assembly.weights, source).copied, preparation, history
    )


def _for_caffes_input(
    tensors: Tensors, family: Family, config: Config, source: str
) -> tuple[Tensors, Preparation]:
    """The net saw (RGB - mean) / deviation, and will see (BGR - mean) * scale. Both are zero for
    the same pixel, so the padding keeps its meaning, and the first weights keep their size."""
    key = f"{family.stem}.weight"
    channels = tensors[key].shape[1] if tensors[key].ndim == 4 else 0
    if channels not in (1, 3) or {len(config.mean), len(config.deviation)} - {1, channels}:
        raise InputError(
            f"{source} is not {KNOWN} for colour images. A grey one needs its one mean and std in "
            "a config.json beside it"
        )
    scale = as_typed(1 / config.deviation.mean())
    first = (tensors[key] / (config.deviation * scale)[:, None, None]).astype(np.float32)
    mean = from_values(np.broadcast_to(config.mean, channels)[::-1].tolist())
    preparation = Preparation(mean, scale, config.size, config.crop, channels, config.resize)
    return tensors | {key: first[:, ::-1].copy()}, preparation
