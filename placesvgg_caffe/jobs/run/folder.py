"""A run's folder: where everything lies, and its index of what was done with which inputs."""

from pathlib import Path
from typing import Any

from ...runtime import runs
from ...runtime.outputs import free_name, write_json
from ...vgg.generate import ModelPaths

FORMAT = 2
SPLITS = ("train", "val")
SECTIONS = ("about", "stages", "superseded", "measured", "transfers", "trainings", "format1")
FINE_TUNED = "finetuned"  # the name of that model
_SEED = "_seed"


def seed_name(net: str, seed: int) -> str:
    """Of the model of any seed but the first, which goes by its net's name."""
    return f"{net}{_SEED}{seed}"


def net_of(name: str) -> str:
    return name.partition(_SEED)[0]


class RunFolder:
    def __init__(self, path: Path, stored: dict[str, Any]) -> None:
        self.path = path
        self.results = path / "results.json"
        self.report = path / "report.html"
        self.superseded = path / "superseded"
        self.record = {section: stored.get(section, {}) for section in SECTIONS}
        self.stages: dict[str, dict[str, Any]] = self.record["stages"]

    def database(self, split: str) -> Path:
        return self.path / "data" / f"{split}_lmdb"

    def deploy(self, name: str) -> Path:
        return self.path / ModelPaths.standard(name).deploy

    def weights(self, name: str) -> Path:
        return self.deploy(name).with_name("weights.caffemodel")

    def snapshots(self, name: str) -> Path:
        return self.path / ModelPaths.standard(name).snapshots

    def caffemodels(self, name: str) -> list[Path]:
        """All that may be this model's snapshots. A seed can change from first to further one."""
        own = self.snapshots(net_of(name))
        folders = [own, *sorted(own.parent.glob(f"{own.name}{_SEED}*")), self.superseded]
        return [path for folder in folders for path in folder.rglob("*.caffemodel")]

    def predictions(self, name: str) -> Path:
        return self.path / "results" / name / "predictions.npz"

    def evaluation(self, name: str) -> list[Path]:
        """The files that an evaluation writes: its figures, and its predictions."""
        return [self.predictions(name).with_name("evaluate.json"), self.predictions(name)]

    def new_shelf(self, stage: str) -> Path:
        """A folder for what a stage made from other inputs. Nothing there is ever deleted."""
        return free_name(self.superseded / stage.replace(" ", "_"))

    def save(self) -> None:
        write_json(self.path / runs.INDEX, {"format": FORMAT, **self.record})
