"""Curves for other programs: one CSV, or TensorBoard's events."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ...formats.log import Curves
from ...formats.spreadsheet import as_csv
from ...runtime.errors import InputError
from ...runtime.outputs import write_text, writing_folder
from ..kinds import CURVE_COLUMNS, EVENTS_SUFFIX


def _points(curves: Curves) -> Iterator[tuple[str, int, float]]:
    for name, curve in curves.by_name().items():
        for iteration in sorted(curve):
            yield name, iteration, curve[iteration]


def write_csv(trainings: Mapping[str, Curves], out: Path) -> None:
    rows = ([name, *point] for name, curves in trainings.items() for point in _points(curves))
    write_text(out, as_csv(CURVE_COLUMNS, rows))


def write_events(trainings: Mapping[str, Curves], out: Path) -> None:
    """A folder for each training."""
    try:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.event_file_writer import EventFileWriter
    except ImportError:
        raise InputError(
            "--tensorboard needs TensorBoard: pip install 'placesvgg-caffe[tensorboard]'"
        ) from None
    with writing_folder(out) as folder:
        for name, curves in trainings.items():
            writer = EventFileWriter(str(folder / name), 1 << 16, filename_suffix=EVENTS_SUFFIX)
            for tag, iteration, value in _points(curves):
                summary = {"value": [{"tag": tag.replace(" ", "/", 1), "simple_value": value}]}
                writer.add_event(Event(step=iteration, summary=summary))
            writer.close()
