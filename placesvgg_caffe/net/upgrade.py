"""Caffe's two older net syntaxes, V0 and V1, rewritten in the current one."""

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
    net.layer.extend(_upgrade_layer(old, origin) for old in net.layers)
    net.ClearField("layers")
    for layer in net.layer:
        for source in (layer.data_param, layer.image_data_param):
            for field in ("scale", "mean_file", "crop_size", "mirror"):
                if source.HasField(field):
                    setattr(layer.transform_param, field, getattr(source, field))
                    source.ClearField(field)
    return net


def _current_type(old: str) -> str:
    plain = old.title().replace("_", "")
    known = {name.upper(): name for name in TYPES}
    return _RENAMED.get(old.upper()) or known.get(plain.upper(), plain)


def _upgrade_layer(old: Message, origin: str) -> Message:
    layer = messages.Layer()
    layer.type = _current_type(old.layer.type if old.HasField("layer") else choice(old, "type"))
    for source in (old, old.layer):
        for field, value in source.ListFields():
            if field.name in _PER_BLOB:
                for index, item in enumerate(value):
                    param = layer.param[index] if index < len(layer.param) else layer.param.add()
                    setattr(param, _PER_BLOB[field.name], item)
            elif field.name in ("type", "layer"):
                continue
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
