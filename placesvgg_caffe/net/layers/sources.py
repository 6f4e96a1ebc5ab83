"""The layers that a net's blobs start from."""

from collections.abc import Sequence
from math import inf
from typing import Any

from .record import Given, LayerType, Setup, require

# The top that has, for each image, the label and the share of the one that is mixed into it.
PARTNERS = "partner"
_OLD_TRANSFORM = "scale:float@2=1 mean_file:string@3 crop_size:uint32@5 mirror:bool@6"


def for_each_top(values: Sequence[Any], tops: int, name: str) -> list[Any]:
    require(len(values) in (1, tops), f"give {name} once, or once for each of its {tops} tops")
    return list(values) * (tops // len(values))


def _input(given: Given) -> Setup:
    shapes = [tuple(shape.dim) for shape in given.settings.shape]
    return Setup(for_each_top(shapes, len(given.spec.top), "shape"))


def _dummy(given: Given) -> Setup:
    settings, tops = given.settings, len(given.spec.top)
    for_each_top(settings.data_filler or [None], tops, "data_filler")
    if not settings.num:
        return _input(given)
    names = ("num", "channels", "height", "width")
    return Setup(list(zip(*(for_each_top(getattr(settings, n), tops, n) for n in names))))


def _batch(given: Given) -> int:
    require(given.settings.batch_size, "batch_size is missing or zero")
    return given.settings.batch_size


def _images_and_labels(given: Given) -> Setup:
    batch, transform, tops = _batch(given), given.spec.transform_param, len(given.spec.top)
    require(0 <= transform.jitter <= 1, "jitter must lie in [0, 1]")
    require(0 <= transform.mixup < inf, "mixup cannot be negative")
    require(
        tops > 2 or not transform.mixup,
        "mixup needs a third top, which SoftmaxWithLoss takes as its third bottom",
    )
    # A fork's third top means something else, so ours is known by its field or its name.
    partners = [(batch, 2)] if transform.HasField("mixup") or PARTNERS in given.spec.top else []
    return Setup([(batch, *given.inputs[0]), (batch,), *partners][:tops])


def _memory(given: Given) -> Setup:
    settings, batch = given.settings, _batch(given)
    images = (batch, settings.channels, settings.height, settings.width)
    return Setup([images, (batch,)][: len(given.spec.top)])


def _rows(given: Given) -> Setup:
    return Setup([(_batch(given), *row) for row in given.inputs])


TYPES = [
    LayerType("Input", _input, "input_param", "shape:Shape[]@1", bottoms=(0, 0), source="caller"),
    LayerType(
        "Data",
        _images_and_labels,
        "data_param",
        f"""source:string@1 backend:Backend@8 batch_size:uint32@4 shuffle:bool rand_skip:uint32@7
        prefetch:uint32@10 force_encoded_color:bool@9 {_OLD_TRANSFORM}""",
        enums={"Backend": "LEVELDB LMDB"},
        bottoms=(0, 0),
        source="database",
    ),
    LayerType(
        "ImageData",
        _images_and_labels,
        "image_data_param",
        f"""source:string@1 root_folder:string@12 batch_size:uint32@4=1 shuffle:bool@8
        rand_skip:uint32@7 new_height:uint32@9 new_width:uint32@10 is_color:bool@11=true
        {_OLD_TRANSFORM}""",
        bottoms=(0, 0),
        source="list",
    ),
    LayerType(
        "HDF5Data",
        _rows,
        "hdf5_data_param",
        "source:string@1 batch_size:uint32@2 shuffle:bool@3",
        bottoms=(0, 0),
        source="tables",
    ),
    LayerType(
        "MemoryData",
        _memory,
        "memory_data_param",
        "batch_size:uint32@1 channels:uint32@2 height:uint32@3 width:uint32@4",
        bottoms=(0, 0),
        source="caller",
    ),
    LayerType(
        "DummyData",
        _dummy,
        "dummy_data_param",
        """data_filler:Filler[]@1 shape:Shape[]@6 num:uint32[]@2 channels:uint32[]@3
        height:uint32[]@4 width:uint32[]@5""",
        bottoms=(0, 0),
        source="filler",
    ),
]
