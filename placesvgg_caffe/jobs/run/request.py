"""What `reproduce` is asked for, and the files that follow from it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ...data.pack import PackOptions
from ...engines.protocol import Engine, Sharing
from ...formats.dialects import TORCH
from ...model.model import TrainedModel
from ...runtime.errors import InputError
from ...runtime.generated import write_generated
from ...vgg.generate import ModelPaths, model_files, vgg_files
from ...vgg.recipe import Recipe
from .data import Data
from .folder import FINE_TUNED, net_of
from .seeds import names_of
from .tuning import Tuning

_SHALLOWEST = "vgg11"


@dataclass(frozen=True)
class Request:
    data: Path
    out: Path
    recipe: Recipe
    usual: Recipe  # the same before any flag changed it
    engine: Engine
    command: str  # as it was typed
    depths: Sequence[int] = (11, 13, 16)
    seeds: Sequence[int] = (0,)
    transfer: Sequence[Path] = ()
    gpus: int | None = None
    encode: str | None = None
    skip_bad: bool = False
    keep: int | None = None  # how many of each training's last snapshots; None is all
    only_prepares: bool = False
    synthetic: bool = False
    trained: TrainedModel | None = None  # fine-tune this instead of training the paper's nets
    trained_name: str = ""
    head: str | None = None  # of the fine-tuned net, if the user chose one
    # The run settles these.
    tuning: Tuning | None = None
    packing_seed: int = 0

    @property
    def reported(self) -> list[str]:
        return [FINE_TUNED] if self.trained else [f"vgg{n}" for n in sorted(set(self.depths))]

    @property
    def nets(self) -> list[str]:
        """In the order of training, with any that are only needed as a start."""
        return sorted({*self.reported, *filter(None, map(self.start_of, self.reported))})

    @property
    def models(self) -> list[tuple[str, int]]:
        """Each one's name and seed, in the order of training."""
        by_seed = zip(self.seeds, zip(*(names_of(net, self.seeds) for net in self.nets)))
        return [(name, seed) for seed, names in by_seed for name in names]

    def start_of(self, name: str) -> str | None:
        """The model whose layers are transplanted into this one."""
        net = net_of(name)
        if self.recipe.modern or net in (_SHALLOWEST, FINE_TUNED):
            return None
        return _SHALLOWEST + name.removeprefix(net)

    @property
    def packing(self) -> PackOptions:
        options = PackOptions(
            self.recipe.size,
            self.encode,
            seed=self.packing_seed,
            skip_bad=self.skip_bad,
            overwrite=True,
        )
        return self.tuning.packing(options) if self.tuning else options

    def share(self) -> Sharing:
        """Among the devices that are there."""
        if self.recipe.modern and not self.engine.trains_torch_dialect:
            raise InputError(
                "no Caffe can train the modern recipe, which needs warmup_iter, label_smoothing "
                "and mixup. Train it with --engine torch; 'evaluate --engine caffe' then scores it"
            )
        sharing = self.engine.share(1 if self.tuning else self.recipe.gpus, self.gpus)
        return replace(sharing, dialect=TORCH) if self.recipe.modern else sharing

    def fitted(self, recipe: Recipe, data: Data, sharing: Sharing) -> Recipe:
        """To the data and the devices."""
        recipe = replace(
            recipe, classes=data.class_count, train_images=len(data.train), val_images=len(data.val)
        )
        if self.tuning:
            recipe = self.tuning.recipe(recipe, data.train)
        return replace(recipe, gpus=sharing.devices, on_cpu=sharing.on_cpu)

    def files(
        self, net: str, recipe: Recipe, seed: int, classes: list[str] | None, val_images: int
    ) -> dict[Path, str]:
        recipe = replace(recipe, seed=seed, val_images=val_images)
        if self.tuning:
            deploy = self.tuning.deploy(recipe.classes)
            schedule = recipe.schedule_for(deepened=False)
            return model_files(ModelPaths.standard(net), deploy, recipe, schedule, classes)
        return vgg_files(int(net.removeprefix("vgg")), recipe, classes)

    @contextmanager
    def drafted(self, recipe: Recipe, data: Data) -> Iterator[Path]:
        """A temporary folder with the first seed's files, unedited."""
        with tempfile.TemporaryDirectory() as scratch:
            for net in self.nets:
                texts = self.files(net, recipe, self.seeds[0], data.train.classes, len(data.val))
                write_generated(Path(scratch), texts)
            yield Path(scratch)
