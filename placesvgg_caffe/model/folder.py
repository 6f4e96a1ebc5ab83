"""Writing a model folder."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..data.records import MEAN_FILE
from ..formats.mean import read_mean, write_mean
from ..formats.weights import write_model
from ..runtime.errors import InputError
from ..runtime.generated import require_generated_or_absent, write_generated
from ..runtime.outputs import Kind, claimed
from .conversion import Conversion
from .files import DEPLOY_FILE, WEIGHTS_FILE
from .preprocessing import sidecar_of
from .provenance import blob_digest, read_provenance


@dataclass(frozen=True)
class Maker:
    """What makes model folders. Each replaces only its own."""

    mark: str  # that the identity of its weights starts with
    title: str
    needs_overwrite: bool

    def made(self, weights: Path) -> bool:
        return (read_provenance(weights).identity or "").startswith(self.mark)


IMPORT = Maker("imported ", "an earlier import", needs_overwrite=True)
TRANSFER = Maker("transferred ", "an earlier transfer's model", needs_overwrite=False)
SAVE = Maker("saved ", "a model that was saved from Python", needs_overwrite=True)


def _earlier_mean(weights: Path, maker: Maker) -> Kind:
    """It is known by the weights beside it, which can no longer be read once they are claimed."""
    recorded = None
    with suppress(InputError):
        recorded = read_provenance(weights).mean if maker.made(weights) else None

    def is_it(path: Path) -> bool:
        return recorded is not None and np.array_equal(recorded, read_mean(path))

    return Kind(f"the mean of {maker.title}", is_it, follows_links=False)


@contextmanager
def claimed_folder(
    out: Path, maker: Maker, overwrite: bool
) -> Iterator[Callable[[Conversion], None]]:
    """Decides about what is there before any work. Call what it yields to write the model."""
    weights, mean_file = out / WEIGHTS_FILE, out / MEAN_FILE
    earlier_mean = _earlier_mean(weights, maker)
    kind = Kind(maker.title, maker.made, needs_overwrite=maker.needs_overwrite, follows_links=False)
    with ExitStack() as claims:
        claims.enter_context(claimed(weights, kind, overwrite))
        texts = [Path(DEPLOY_FILE), sidecar_of(Path(DEPLOY_FILE))]
        require_generated_or_absent(out, texts, overwrite)

        def write(made: Conversion) -> None:
            if made.mean_image is not None:
                claims.enter_context(claimed(mean_file, earlier_mean, overwrite))
            write_generated(out, made.texts, overwrite)
            if made.mean_image is not None:
                write_mean(mean_file, made.mean_image)
            record = replace(made.record, identity=maker.mark + blob_digest(made.weights))
            graph = made.graph
            write_model(weights, made.weights, graph.name, graph.types, record.as_record())

        yield write
