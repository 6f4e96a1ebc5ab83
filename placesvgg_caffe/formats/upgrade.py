"""Caffe's two older net syntaxes, V0 and V1, rewritten in the current one."""

from ..runtime.errors import InputError
from . import schema
from .schema import Message, choice

_V1_TYPES = {"RELU": "ReLU", "LRN": "LRN", "TANH": "TanH", "SOFTMAX_LOSS": "SoftmaxWithLoss"}
_V0_TYPES = {
    **_V1_TYPES,
    "CONV": "Convolution",
    "POOL": "Pooling",
    "INNERPRODUCT": "InnerProduct",
    "IMAGES": "ImageData",
}
_V0_HOMES = {
    "Convolution": "convolution_param",
    "Pooling": "pooling_param",
    "InnerProduct": "inner_product_param",
    "Dropout": "dropout_param",
    "LRN": "lrn_param",
    "Concat": "concat_param",
    "Data": "data_param",
    "ImageData": "image_data_param",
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


def _upgrade_layer(old: Message, origin: str) -> Message:
    layer = schema.Layer()
    is_v0 = old.HasField("layer")
    kind = old.layer.type.upper() if is_v0 else choice(old, "type")
    layer.type = (_V0_TYPES if is_v0 else _V1_TYPES).get(kind, kind.title().replace("_", ""))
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
                home = getattr(layer, _V0_HOMES.get(layer.type, "loss_param"))
                name = _V0_NAMES.get(field.name, field.name)
                if name not in home.DESCRIPTOR.fields_by_name:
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
