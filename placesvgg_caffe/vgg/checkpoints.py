"""A torchvision or timm VGG as Caffe files."""

import re
from dataclasses import replace
from itertools import pairwise
from math import isqrt
from pathlib import Path

import numpy as np

from ..formats.mean import from_values
from ..formats.weights import Weights
from ..model.checkpoints.assembly import Tensors, take
from ..model.checkpoints.config import Config
from ..model.checkpoints.converting import KNOWN, require_used_up
from ..model.conversion import Conversion
from ..model.provenance import Provenance
from ..net.building import build_graph
from ..net.fold import fold
from ..net.graph import Graph
from ..net.matching import match
from ..net.passes import as_deploy, batch_norm_names, with_batch_norm
from ..net.text import render_layers
from ..runtime.errors import InputError, some
from .generate import ModelPaths, model_files
from .nets import set_rate, vgg_net
from .recipe import PRESETS

_TORCHVISION_HEAD = ("classifier.0", "classifier.3", "classifier.6")
_TIMM_HEAD = ("pre_logits.fc1", "pre_logits.fc2", "head.fc")


def _convolution(tensors: Tensors, index: int) -> list[np.ndarray]:
    """Its weight and bias, and then the mean, variance, gain and shift of any BatchNorm."""
    blobs = take(tensors, f"features.{index}", "weight", "bias")
    if f"features.{index + 1}.running_var" in tensors:
        parts = ("running_mean", "running_var", "weight", "bias")
        blobs += take(tensors, f"features.{index + 1}", *parts)
        tensors.pop(f"features.{index + 1}.num_batches_tracked", None)
    return blobs


def _plain_weights(graph: Graph, layers: list[list[np.ndarray]], source: str) -> Weights:
    """For a net without BatchNorm: the checkpoint's are put into it, and folded away."""
    weights, normalised = {}, []
    for layer, blobs in zip(graph.learned, layers):
        weights[layer.name] = blobs[:2]
        if len(blobs) > 2:
            statistics, scale = batch_norm_names(layer.name)
            weights[statistics], weights[scale] = [*blobs[2:4], np.ones(1, np.float32)], blobs[4:]
            normalised.append(layer.name)
    unfolded = build_graph(with_batch_norm(as_deploy(graph), normalised), graph.origin)
    return fold(unfolded, match(unfolded, weights, source).copied)[1]


def _layers(tensors: Tensors) -> tuple[list[list[list[np.ndarray]]], list[list[np.ndarray]]]:
    """The blobs of each block's convolutions, and of the three fully connected layers. They are
    taken out of `tensors`."""
    found = (re.fullmatch(r"features\.(\d+)\.weight", k) for k, v in tensors.items() if v.ndim == 4)
    indices = sorted(int(key[1]) for key in found if key)
    # A convolution is followed by its ReLU and perhaps a BatchNorm; any further gap is a pooling.
    gap = 3 if "features.1.running_var" in tensors else 2
    blocks = [[_convolution(tensors, 0)]]
    for before, index in pairwise(indices):
        if index - before > gap:
            blocks.append([])
        blocks[-1].append(_convolution(tensors, index))
    names = _TORCHVISION_HEAD if "classifier.0.weight" in tensors else _TIMM_HEAD
    head = [take(tensors, name, "weight", "bias") for name in names]
    return blocks, [[weight.reshape(len(weight), -1), bias] for weight, bias in head]


def convert(source: str, tensors: Tensors, config: Config, labels: Path | None) -> Conversion:
    """`source` is what the user calls it. The folder also gets training nets and solvers."""
    held = list(tensors)
    try:
        blocks, head = _layers(tensors)
    except KeyError as error:
        raise InputError(
            f"{source} is not {KNOWN}: as a VGG it lacks {error}. It holds {some(held, 4)}"
        ) from None
    require_used_up(tensors, source, "VGG")
    first = blocks[0][0]
    if len(blocks) != 5 or first[0].shape[1] != 3:
        raise InputError(f"{source} is not a VGG of five blocks for colour images")
    # The net saw (RGB / 255 - mean) / std. It will see BGR - 255 * mean, which is zero for the same
    # pixel value, so the padding keeps its meaning.
    mean, std = config.mean, config.deviation
    first[0] = (first[0] / std[:, None, None]).astype(np.float32)[:, ::-1]
    widths = tuple(len(block[0][0]) for block in blocks)
    crop = 32 * isqrt(head[0][0].shape[1] // widths[-1])
    size = int(crop / config.crop_fraction)
    recipe = replace(
        PRESETS["paper"],
        classes=len(head[-1][0]),
        widths=widths,
        fc_width=len(head[0][0]),
        crop=crop,
        size=size,
        crop_sides=(size, crop),
        mean=tuple(round(float(value), 4) for value in mean[::-1]),
        gpus=1,
    )
    recipe = replace(recipe, schedule=replace(recipe.schedule, base_lr=0.001))
    classes = config.classes(recipe.classes, labels)
    name = f"VGG-{sum(map(len, blocks)) + 3}"
    deploy = vgg_net(name, [len(block) for block in blocks], recipe)
    # These weights are smaller by std and their gradients larger, so the rate shrinks by both.
    set_rate(deploy.layer[0], 1)
    deploy.layer[0].param[0].lr_mult = round(float(std.mean()) ** -2, 6)
    graph = build_graph(deploy, name)
    blobs = [layer for block in blocks for layer in block] + head
    weights = _plain_weights(graph, blobs, source)
    paths = ModelPaths(name.replace("VGG-", "vgg"), Path(), Path(), "solver")
    texts = model_files(paths, deploy, recipe, recipe.schedule, classes)
    record = Provenance(
        net=render_layers(name, deploy.layer),
        mean=from_values(recipe.mean),
        scale=1.0,
        size=(size, size),
        crop=(crop, crop),
        classes=classes,
    )
    return Conversion(graph, weights, record, texts)
