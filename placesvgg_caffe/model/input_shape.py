"""The shape of a net's input, where the net does not state it."""

from contextlib import suppress

from ..data.views import Size
from ..formats.weights import Weights
from ..net.building import build_partly
from ..net.deploying import Deployable
from ..net.matching import fit_layer
from ..net.shapes import Shape, show
from ..runtime.errors import InputError
from .accounts import Account
from .provenance import Provenance
from .surroundings import Surroundings


def input_shape(
    deploy: Deployable, weights: Weights, record: Provenance, around: Surroundings, given: Account
) -> Shape:
    """C x H x W."""
    if (stated := deploy.stated_shape) is not None:
        if len(stated) != 4 or stated[1] not in (1, 3):
            raise InputError(
                f"{deploy.origin} takes {show(stated)}, but it must have one N x C x H x W input, "
                "with 1 or 3 channels"
            )
        return stated[1:]
    size = _crop(deploy, record) or _whole(deploy, record, around, given)
    if size is None:
        raise InputError(
            f"--size is needed: {deploy.origin} does not say how large its input is. Give its "
            "side, or HxW"
        )
    return (_channels(deploy, size, weights), *size)


def takes_whole_images(deploy: Deployable, record: Provenance) -> bool:
    return deploy.stated_shape is None and _crop(deploy, record) is None


def _crop(deploy: Deployable, record: Provenance) -> Size | None:
    if not deploy.source:
        return record.crop if record.crop and all(record.crop) else None
    side = deploy.source.transform_param.crop_size
    return (side, side) if side else None


def _whole(
    deploy: Deployable, record: Provenance, around: Surroundings, given: Account
) -> Size | None:
    sizes = [given.size, around.testing.size, around.training.crop, record.crop, record.size]
    if deploy.source:  # whose mean image has the size of its records
        means = (given.mean, around.testing.mean, record.mean, around.loose_mean)
        sizes += [(mean.shape[0], mean.shape[1]) for mean in means if mean is not None]
    return next((size for size in sizes if size and min(size) > 1), None)


def _channels(deploy: Deployable, size: Size, weights: Weights) -> int:
    """Colour, unless the first layer with weights fits a grey image."""
    net = deploy.with_input((1, *size))
    first = next((n for n, layer in enumerate(net.layer) if layer.name in weights), 0)
    del net.layer[first + 1 :]
    with suppress(InputError):
        for layer in build_partly(net, deploy.origin).learned[:1]:
            fit_layer(layer, weights.get(layer.name, []), deploy.origin)
            return 1
    return 3
