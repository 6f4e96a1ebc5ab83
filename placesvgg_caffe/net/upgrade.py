"""Caffe's two older net syntaxes, V0 and V1, rewritten in the current one."""

from collections.abc import Iterable, Iterator

from ..formats import schema
from ..formats.schema import Message, choice
from ..runtime.errors import InputError
from . import messages
from .layers import TYPES

# An old name is today's in capitals, with or without underscores, except for these.
_RENAMED = {
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "CONV": "Convolution",
    "POOL": "Pooling",
    "IMAGES": "ImageData",
}
_V0_NAMES = {
    "biasterm": "bias_term",
    "kernelsize": "kernel_size",
    "batchsize": "batch_size",
    "meanfile": "mean_file",
    "cropsize": "crop_size",
    "shuffle_images": "shuffle",
}
# Lists with one value per blob, and the field of `param` that each became.
_PER_BLOB = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}


def upgrade(net: Message, origin: str) -> Message:
    """A copy of `net` with `layer` entries only, and transforms in `transform_param`."""
    if net.layer and net.layers:
        raise InputError(f"{origin} mixes 'layer' with the older 'layers'; use one of them")
    net = schema.clone(net)
    net.layer.extend(_upgrade_layer(old, origin) for old in _without_padding_layers(net.layers))
    net.ClearField("layers")
    for layer in net.layer:
        for source in (layer.data_param, layer.image_data_param):
            for field in ("scale", "mean_file", "crop_size", "mirror"):
                if source.HasField(field):
                    setattr(layer.transform_param, field, getattr(source, field))
                    source.ClearField(field)
    return net


def current_type(old: str) -> str:
    plain = old.title().replace("_", "")
    known = {name.upper(): name for name in TYPES}
    return _RENAMED.get(old.upper()) or known.get(plain.upper(), plain)


def _old_type(old: Message) -> str:
    if old.HasField("layer"):
        return old.layer.type
    of_a_fork = [entry.text.split(":")[-1].strip() for entry in old.foreign if entry.name == "type"]
    return of_a_fork[0] if of_a_fork else choice(old, "type")


def _without_padding_layers(layers: Iterable[Message]) -> Iterator[Message]:
    """The oldest nets pad in a layer of its own, before a convolution or a pooling."""
    paddings: dict[str, Message] = {}
    for old in layers:
        if old.layer.type == "padding" and len(old.bottom) == len(old.top) == 1:
            paddings[old.top[0]] = old
            continue
        if old.layer.type in ("conv", "pool") and old.bottom and old.bottom[0] in paddings:
            padding = paddings[old.bottom[0]]
            old.bottom[0], old.layer.pad = padding.bottom[0], padding.layer.pad
        yield old


def _upgrade_layer(old: Message, origin: str) -> Message:
    layer = messages.Layer()
    layer.type = current_type(_old_type(old))
    for source in (old, old.layer):
        for field, value in source.ListFields():
            if field.name in _PER_BLOB:
                for index, item in enumerate(value):
                    param = layer.param[index] if index < len(layer.param) else layer.param.add()
                    setattr(param, _PER_BLOB[field.name], item)
            elif field.name in ("type", "layer"):
                continue
            elif field.name == "foreign":
                layer.foreign.extend(entry for entry in value if entry.name != "type")
            elif source is old or field.name == "name":
                _assign(layer, field.name, value)
            else:
                home = TYPES[layer.type].settings_of(layer) if layer.type in TYPES else None
                name = _V0_NAMES.get(field.name, field.name)
                if home is None or name not in home.DESCRIPTOR.fields_by_name:
                    raise InputError(
                        f"{origin}: layer {layer.name}: {field.name} does not apply to {layer.type}"
                    )
                _assign(home, name, value)
    return layer


def _assign(message: Message, name: str, value: Message) -> None:
    slot = getattr(message, name)
    if hasattr(slot, "extend"):
        slot.extend([value] if isinstance(value, int) else value)
    elif hasattr(slot, "CopyFrom"):
        slot.CopyFrom(value)
    else:
        setattr(message, name, value)
