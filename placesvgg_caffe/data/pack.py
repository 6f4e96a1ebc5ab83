"""Images into a Caffe LMDB, with their mean from the same pass."""

import os
import shutil
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import numpy as np

from ..formats import schema
from ..formats.database import DATA_FILE, record_key, write_records
from ..formats.mean import per_channel, write_mean
from ..runtime import progress
from ..runtime.errors import InputError
from ..runtime.outputs import (
    Kind,
    claimed,
    existing_parent,
    move,
    write_json,
    write_text,
    writing_folder,
)
from ..runtime.parallel import ahead, cores
from . import images, records
from .copies import marks_of, sample_marks
from .fitting import Resize, fit
from .imageset import ImageSet
from .label_files import write_classes
from .views import Size, as_size

_CHUNK_BYTES = 4 << 20
_LOOK_FURTHER = 2000  # images read after a bad one, so that one message can name several

# Another tool's database may be the only copy of its images.
_DATABASE = Kind(
    "a database that 'pack' made",
    lambda path: (path / records.SUMMARY_FILE).exists(),
    is_folder=True,
    needs_overwrite=True,
)


@dataclass(frozen=True)
class PackOptions:
    size: int | Size = 256
    encode: str | None = None
    shuffle: bool = True
    seed: int = 0
    skip_bad: bool = False
    overwrite: bool = False
    is_grey: bool = field(default=False, repr=False)
    resize: Resize | None = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        return (*as_size(self.size), 1 if self.is_grey else 3)

    @property
    def key(self) -> str:
        """What a run knows its databases by. Stored runs depend on this text."""
        return repr(self) + " in grey" * self.is_grey + str(self.resize or "")


@dataclass(frozen=True)
class Packed:
    count: int
    mean: tuple[float, ...]
    skipped: list[str]


@dataclass
class _Chunk:
    total: np.ndarray  # of the pixels
    records: list[tuple[str, bytes]] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    checksum: int = 0  # of the files, their labels and their order


def pack(source: ImageSet, target: Path, options: PackOptions) -> Packed:
    held = set(os.listdir(target)) if target.is_dir() else set()
    if held - {*records.KNOWN_FILES, ".DS_Store"}:
        raise InputError(f"{target} exists and holds more than a database. Choose another name")
    with claimed(target, _DATABASE, options.overwrite):
        return _pack(source, target, options)


def _pack(source: ImageSet, target: Path, options: PackOptions) -> Packed:
    source = source.locate()[0] if options.skip_bad else source.present()
    if options.shuffle:
        source = source.take(np.random.default_rng(options.seed).permutation(len(source)))
    whole = _Chunk(np.zeros(options.shape, np.uint64))
    with writing_folder(target) as folder:
        _require_space(source, target, options)
        # Until it is whole, the file has a name that no reader of LMDBs looks for.
        write_records(folder / "partial", _stream(source, target, options, whole))
        if not whole.labels:
            raise InputError(f"no image of {source.origin} could be read: {whole.problems[0]}")
        mean = whole.total / len(whole.labels)
        write_mean(folder / records.MEAN_FILE, mean)
        if source.classes:
            write_classes(folder / records.LABELS_FILE, source.classes)
        if whole.problems:
            write_text(folder / records.SKIPPED_FILE, "\n".join(whole.problems) + "\n")
        labels, counts = np.unique(whole.labels, return_counts=True)
        summary: dict[str, object] = {
            "format": 1,
            "images": len(whole.labels),
            "size": options.size,
            "encode": options.encode,
            "checksum": whole.checksum,
            "label_counts": dict(zip(labels.tolist(), counts.tolist())),
        }
        summary["sample"] = sample_marks(source)
        if source.held_out:
            summary["held_out"] = marks_of(source.held_out)
        if options.resize:
            summary["resize"] = str(options.resize)
        if source.names_inferred:
            summary["names_inferred"] = True
        write_json(folder / records.SUMMARY_FILE, summary)
        move(folder / "partial", folder / DATA_FILE)
    return Packed(len(whole.labels), per_channel(mean), whole.problems)


def renew_held_out(source: ImageSet, target: Path) -> None:
    """For a database that is still right, though the other side of its split may have changed."""
    summary = records.Records(target).summary()
    if source.held_out and "held_out" in summary:
        write_json(target / records.SUMMARY_FILE, summary | {"held_out": marks_of(source.held_out)})


def pack_without(source: records.Records, left_out: Collection[int], target: Path) -> None:
    """A copy of a database that lacks some of its records."""
    kept = sorted(set(range(len(source))) - set(left_out))
    entries = map(source.database.read, kept)
    with claimed(target, _DATABASE, overwrite=True), writing_folder(target) as folder:
        pairs = ((os.fsencode(key), datum.SerializeToString()) for key, datum in entries)
        write_records(folder / "partial", pairs)
        if source.classes:
            write_classes(folder / records.LABELS_FILE, source.classes)
        write_json(folder / records.SUMMARY_FILE, {"format": 1, "images": len(kept)})
        move(folder / "partial", folder / DATA_FILE)


def _stream(
    source: ImageSet, target: Path, options: PackOptions, whole: _Chunk
) -> Iterator[tuple[bytes, bytes]]:
    """The records in order. Sums, labels and problems gather in `whole`."""
    # At most 256 images, so that a chunk's sum fits 16 bits.
    step = min(256, max(1, _CHUNK_BYTES // prod(options.shape)))
    spans = (range(i, min(i + step, len(source))) for i in range(0, len(source), step))
    after_failure = 0
    with progress.track(f"Packing {target.name}", len(source)) as advance:
        for chunk in ahead(lambda span: _convert(source, span, options), spans, cores()):
            whole.total += chunk.total
            whole.labels += chunk.labels
            whole.problems += chunk.problems
            whole.checksum = zlib.crc32(b"%d" % chunk.checksum, whole.checksum)
            advance(len(chunk.labels) + len(chunk.problems))
            if options.skip_bad or not whole.problems:
                for position, (name, value) in enumerate(
                    chunk.records, len(whole.labels) - len(chunk.labels)
                ):
                    yield record_key(position, name), value
            elif (after_failure := after_failure + step) > _LOOK_FURTHER:
                break
    if whole.problems and not options.skip_bad:
        raise InputError(
            "\n".join(whole.problems[:50])
            + "\nNo database was written. Mend these files, or leave them out with --skip-bad"
        )


def _convert(source: ImageSet, span: range, options: PackOptions) -> _Chunk:
    size, channels = options.shape[:2], options.shape[2]
    chunk = _Chunk(np.zeros(options.shape, np.uint16))
    for index in span:
        path, label = source.path(index), int(source.labels[index])
        try:
            data = images.read_bytes(path)
            decoded = images.decode(data, path, channels)
        except InputError as error:
            chunk.problems.append(str(error))
            continue
        chunk.checksum = zlib.crc32(data, chunk.checksum ^ label)
        image = fit(decoded, size, options.resize)
        if options.encode:
            keep = (
                options.encode == "jpg" and image is decoded and images.is_plain_jpeg(data, image)
            )
            data = data if keep else images.encode(image, options.encode)
            datum = schema.Datum(data=data, label=label, encoded=True)
        else:
            datum = images.to_datum(image, label)
        chunk.total += image
        chunk.labels.append(label)
        chunk.records.append((source.names[index], datum.SerializeToString()))
    return chunk


def _require_space(source: ImageSet, target: Path, options: PackOptions) -> None:
    sample = _convert(source, range(0, len(source), max(1, len(source) // 16)), options).records
    # LMDB rounds a large record up to whole pages.
    sizes = [-(-len(v) // 4096) * 4096 if len(v) > 2000 else len(v) + len(k) for k, v in sample]
    needed = len(source) * sum(sizes) / max(1, len(sizes))
    free = shutil.disk_usage(existing_parent(target.resolve())).free
    if needed > free:
        advice = "" if options.encode == "jpg" else ". --encode jpg needs about a tenth of that"
        raise InputError(
            f"{target} needs about {needed / 1e9:,.1f} GB, "
            f"but {free / 1e9:,.1f} GB are free{advice}"
        )
