"""Caffemodels put together field by field, as other forks write them."""

import struct
from pathlib import Path

import numpy as np

from placesvgg_caffe.formats import wire


def message(*fields):
    """Each field is (number, value): a whole number, a float, a text, or a list of fields."""
    pieces = []
    for number, value in fields:
        if isinstance(value, np.ndarray):
            pieces += wire.nested(number, wire.blob(value))
        elif isinstance(value, list):
            pieces += wire.nested(number, message(*value))
        elif isinstance(value, float):
            pieces += [bytes([number << 3 | 5]), struct.pack("<f", value)]
        elif isinstance(value, bytes):
            pieces += wire.nested(number, [value])
        else:
            pieces += (wire.text if isinstance(value, str) else wire.integer)(number, value)
    return pieces


def stored_layer(kind, name, bottom, *fields, blobs=()):
    wiring = [(1, name), (2, kind), *([(3, bottom)] if bottom else []), (4, name)]
    return 100, [*wiring, *((7, blob) for blob in blobs), *fields]


def write_stored(path, *layers):
    wire.write(Path(path), message(*layers))
