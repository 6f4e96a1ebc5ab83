"""A run's folder: where everything lies, and which stages are finished with which inputs."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...runtime.errors import InputError, some
from ...runtime.files import locked, numbered_folder, read_json, require_writable, write_json
from ...vgg.generate import ModelPaths

FORMAT = 1
_OURS = ("data", "models", "solvers", "snapshots", "results", "results.json", "report.html")

log = logging.getLogger(__name__)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr, sort_keys=True).encode()).hexdigest()[:20]


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.results = path / "results.json"
        self.report = path / "report.html"
        self._index = path / "run.json"
        self.exists = self._index.exists()
        self.record: dict[str, Any] = {"format": FORMAT, "stages": {}, "models": {}, "about": {}}
        if self.exists:
            self.record = read_json(self._index)
            if self.record.get("format") != FORMAT:
                raise InputError(f"{self._index} is not a run of format {FORMAT}")

    def database(self, split: str) -> Path:
        return self.path / "data" / f"{split}_lmdb"

    def deploy(self, name: str) -> Path:
        return self.path / ModelPaths.standard(name).deploy

    def weights(self, name: str) -> Path:
        return self.deploy(name).with_name("weights.caffemodel")

    def predictions(self, name: str) -> Path:
        return self.path / "results" / name / "predictions.npz"

    def save(self) -> None:
        write_json(self._index, self.record)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder ours, and keep a second run out of it."""
        if not self.exists and (taken := [n for n in _OURS if (self.path / n).exists()]):
            raise InputError(
                f"{self.path} is not a run's folder, yet it holds {some(taken)}. "
                "Choose another --out"
            )
        require_writable(self._index)
        with locked(self.path, f"another process is running in {self.path}"):
            self.save()
            yield

    def needs(
        self, stage: str, key: str, outputs: Sequence[Path], keep: Sequence[Path] = ()
    ) -> bool:
        """Whether a stage has work to do. If its inputs changed, the files in `keep`, which may
        hold days of training or a user's edits, are moved aside first."""
        before = self.record["stages"].get(stage, {})
        if before.get("key") == key:
            return not (before["done"] and all(path.exists() for path in outputs))
        if stale := [path for path in keep if path.exists()]:
            folder = numbered_folder(str(self.path / "superseded" / stage.replace(" ", "_")))
            for path in stale:
                path.rename(folder / path.name)
            log.info(f"The inputs of '{stage}' changed; its earlier files are now in {folder}")
        self.record["stages"][stage] = {"key": key, "done": False}
        self.save()
        return True

    def finish(self, stage: str) -> None:
        self.record["stages"][stage]["done"] = True
        self.save()
