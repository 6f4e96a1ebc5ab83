"""A torchvision or timm VGG as Caffe files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import isqrt
from pathlib import Path

import numpy as np

from ..data.label_files import read_classes
from ..formats import wire
from ..formats.mean import from_values
from ..formats.weights import Weights, encode
from ..model.provenance import Provenance, blob_digest, read_provenance
from ..net.building import build_graph
from ..net.fold import fold
from ..net.graph import Graph
from ..net.matching import match
from ..net.passes import as_deploy, batch_norm_names, with_batch_norm
from ..net.text import render_layers
from ..runtime.errors import InputError, first_line, some
from ..runtime.files import read_json
from ..runtime.generated import write_generated
from ..runtime.outputs import Kind, claimed
from ..vgg.generate import ModelPaths, model_files
from ..vgg.nets import set_rate, vgg_net
from ..vgg.recipe import PRESETS

WEIGHTS_FILE = "weights.caffemodel"
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_TORCHVISION_HEAD = ("classifier.0", "classifier.3", "classifier.6")
_TIMM_HEAD = ("pre_logits.fc1", "pre_logits.fc2", "head.fc")
_MARK = "imported "

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class Imported:
    name: str
    classes: int
    mean: tuple[float, ...]


def _fetch(source: str) -> tuple[Path, Path]:
    """The checkpoint, and where its config.json would be."""
    path = Path(source)
    is_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not path.parent.is_dir()
    if path.exists() or not is_name or path.suffix in (".pth", ".pt", ".bin", ".safetensors"):
        path = path / "model.safetensors" if path.is_dir() else path
        return path, path.with_name("config.json")
    from huggingface_hub import hf_hub_download

    try:
        config = hf_hub_download(source, "config.json")
        return Path(hf_hub_download(source, "model.safetensors")), Path(config)
    except Exception as error:  # the hub's client raises its own, its HTTP library's and OSError
        raise InputError(
            f"{source} is not a file, and Hugging Face did not supply it: {first_line(error)}"
        ) from None


def _take(
    tensors: Tensors, name: str, parts: Sequence[str] = ("weight", "bias")
) -> list[np.ndarray]:
    return [tensors.pop(f"{name}.{part}") for part in parts]


def _convolution(tensors: Tensors, index: int) -> list[np.ndarray]:
    """Its weight and bias, and then the mean, variance, gain and shift of any BatchNorm."""
    blobs = _take(tensors, f"features.{index}")
    if f"features.{index + 1}.running_var" in tensors:
        parts = ("running_mean", "running_var", "weight", "bias")
        blobs += _take(tensors, f"features.{index + 1}", parts)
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
    head = [_take(tensors, name) for name in names]
    return blocks, [[weight.reshape(len(weight), -1), bias] for weight, bias in head]


def _is_import(path: Path) -> bool:
    return (read_provenance(path).identity or "").startswith(_MARK)


_IMPORT = Kind("an earlier import", _is_import, needs_overwrite=True, follows_links=False)


def import_vgg(
    source: str, out: Path, labels: Path | None = None, overwrite: bool = False
) -> Imported:
    with claimed(out / WEIGHTS_FILE, _IMPORT, overwrite):
        return _import(source, out, labels, overwrite)


def _import(source: str, out: Path, labels: Path | None, overwrite: bool) -> Imported:
    from ..engines.torch.checkpoint import read_checkpoint

    checkpoint, config_path = _fetch(source)
    config = read_json(config_path) if config_path.exists() else {}
    tensors = read_checkpoint(checkpoint)
    held = list(tensors)
    try:
        blocks, head = _layers(tensors)
    except KeyError as error:
        raise InputError(
            f"{source} is not a torchvision or timm VGG: it lacks {error}. It holds {some(held, 4)}"
        ) from None
    if tensors:
        raise InputError(
            f"{source} holds tensors that a plain VGG has no place for: {some(list(tensors))}. "
            "Without them it would be another model. If they are not part of it, remove them"
        )
    first = blocks[0][0]
    if len(blocks) != 5 or first[0].shape[1] != 3:
        raise InputError(f"{source} is not a VGG of five blocks for colour images")
    # The net saw (RGB / 255 - mean) / std. It will see BGR - 255 * mean, which is zero for the same
    # pixel value, so the padding keeps its meaning.
    mean, std = (
        255 * np.array(config.get("pretrained_cfg", config).get(k, v)) for k, v in _IMAGENET.items()
    )
    first[0] = (first[0] / std[:, None, None]).astype(np.float32)[:, ::-1]
    widths = tuple(len(block[0][0]) for block in blocks)
    crop = 32 * isqrt(head[0][0].shape[1] // widths[-1])
    size = crop * 8 // 7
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
    classes = read_classes(labels, recipe.classes) if labels else config.get("label_names")
    if classes and len(classes) != recipe.classes:
        raise InputError(f"{len(classes)} class names were given for {recipe.classes} outputs")
    name = f"VGG-{sum(map(len, blocks)) + 3}"
    deploy = vgg_net(name, [len(block) for block in blocks], recipe)
    # These weights are smaller by std and their gradients larger, so the rate shrinks by both.
    set_rate(deploy.layer[0], 1)
    deploy.layer[0].param[0].lr_mult = round(float(std.mean()) ** -2, 6)
    graph = build_graph(deploy, name)
    blobs = [layer for block in blocks for layer in block] + head
    weights = _plain_weights(graph, blobs, source)
    paths = ModelPaths(name.replace("VGG-", "vgg"), Path(), Path(), "solver")
    write_generated(out, model_files(paths, deploy, recipe, recipe.schedule, classes), overwrite)
    record = Provenance(
        net=render_layers(name, deploy.layer),
        mean=from_values(recipe.mean),
        scale=1.0,
        size=(size, size),
        crop=(crop, crop),
        classes=classes,
        identity=_MARK + blob_digest(weights),
    )
    wire.write(out / WEIGHTS_FILE, encode(weights, name, graph.types) + record.pieces())
    return Imported(name, recipe.classes, recipe.mean)
