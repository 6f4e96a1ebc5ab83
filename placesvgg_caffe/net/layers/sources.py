"""The layers that a net's blobs start from."""

from .record import Given, LayerType, Setup, require

_OLD_TRANSFORM = "scale:float=1 mean_file:string crop_size:uint32 mirror:bool"


def _input(given: Given) -> Setup:
    shapes = [tuple(shape.dim) for shape in given.settings.shape]
    if len(shapes) == 1:
        shapes *= len(given.spec.top)
    return Setup(shapes)


def _images_and_labels(given: Given) -> Setup:
    batch = given.settings.batch_size
    require(batch, "batch_size is missing or zero")
    images = (batch, *given.inputs[0])
    has_labels = len(given.spec.top) > 1
    return Setup([images, (batch,)] if has_labels else [images])


TYPES = [
    LayerType("Input", _input, "input_param", "shape:Shape[]", bottoms=(0, 0), source="caller"),
    LayerType(
        "Data",
        _images_and_labels,
        "data_param",
        f"""source:string backend:Backend batch_size:uint32 shuffle:bool rand_skip:uint32
        prefetch:uint32 force_encoded_color:bool {_OLD_TRANSFORM}""",
        enums={"Backend": "LEVELDB LMDB"},
        bottoms=(0, 0),
        source="database",
    ),
    LayerType(
        "ImageData",
        _images_and_labels,
        "image_data_param",
        f"""source:string root_folder:string batch_size:uint32=1 shuffle:bool rand_skip:uint32
        new_height:uint32 new_width:uint32 is_color:bool=true {_OLD_TRANSFORM}""",
        bottoms=(0, 0),
        source="list",
    ),
]
