"""What a run does otherwise when it fine-tunes a trained model."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ...data.pack import PackOptions
from ...data.records import Records, Spread
from ...data.sources import Source
from ...data.views import Size, as_size, as_stored
from ...formats.mean import per_channel
from ...formats.schema import Message
from ...formats.weights import write_model
from ...model.files import ModelFiles
from ...model.loading import read_model, with_weights
from ...model.meaning import Stated
from ...model.model import TrainedModel
from ...model.provenance import Provenance, identity_of, read_provenance
from ...net.building import build_graph
from ...net.graph import Graph
from ...net.stock import in_stock_layers
from ...runtime.errors import InputError
from ...runtime.files import digest, fingerprint
from ...vgg.recipe import Recipe
from ...vgg.tuning import with_new_classes, with_svm
from ..evaluate import evaluate
from ..scoring import Scoring, Sweep
from .folder import FINE_TUNED, RunFolder
from .results import data_keys
from .training import Start, Work, finish_training

SVM_IMAGES = 10_000  # the most that a head is started from
_TEN_VIEWS_UP_TO = 1000  # images

log = logging.getLogger(__name__)


def svm_views(images: int) -> int:
    return 10 if images <= _TEN_VIEWS_UP_TO else 1


def predates_heads(run: RunFolder) -> bool:
    """Whether it was fine-tuned when a new last layer was the only kind, and so keeps that."""
    of_format1 = run.record["format1"].get("keys", {})
    was_tuned = f"generate {FINE_TUNED}" in run.stages or FINE_TUNED in of_format1
    return was_tuned and "head" not in run.record["about"]


def _in_stock(model: TrainedModel) -> TrainedModel:
    """In stock layers, whose statistics can be held still, if we know all of its layers."""
    if model.graph.missing:
        return model
    net, weights = in_stock_layers(model.graph, model.weights)
    return replace(model, graph=build_graph(net, model.graph.origin), weights=weights)


@dataclass(frozen=True)
class Tuning:
    given: TrainedModel  # without its weights, which training has no room for
    head: str

    @property
    def starts_from_svm(self) -> bool:
        return self.head == "svm"

    @cached_property
    def backbone(self) -> Graph:
        return _in_stock(with_weights(self.given)).graph

    @property
    def _size(self) -> int | Size:
        """Caffe cuts only squares, so any other net trains on whole images."""
        taken = self.given.preparation
        return as_stored(taken.size if taken.crop[0] == taken.crop[1] else taken.crop)

    def packing(self, options: PackOptions) -> PackOptions:
        taken = self.given.preparation
        return replace(options, size=self._size, is_grey=taken.channels == 1, resize=taken.resize)

    def recipe(self, recipe: Recipe, train: Source) -> Recipe:
        taken = self.given.preparation
        side, mean = min(as_size(self._size)), per_channel(taken.mean)
        # Databases that were packed elsewhere keep their own resize.
        resize = train.summary().get("resize") if isinstance(train, Records) else taken.resize
        recipe = replace(
            recipe,
            size=self._size,
            crop=taken.crop[0] if taken.crop[0] == taken.crop[1] else 0,
            is_grey=taken.channels == 1,
            resize=str(resize) if resize else None,
            crop_sides=(side, min(taken.crop), round(side * 0.75)),
            mean=mean * (taken.channels // len(mean)),
            scale=taken.scale,
            gpus=1,
        ).fine_tuning(len(train))
        if not self.starts_from_svm:
            return recipe
        return recipe.within_means(sum(prod(s[1:]) for s in self.given.graph.shapes.values()))

    def deploy(self, classes: int) -> Message:
        if self.starts_from_svm:
            return with_svm(self.backbone, self.given.feature_blob, classes)
        return with_new_classes(self.given.graph, self.given.scores.blob, classes)


class Tuner:
    """Trains and measures a run's fine-tuned model, which never ends below its SVM."""

    def __init__(self, work: Work, name: str, tuning: Tuning, recipe: Recipe) -> None:
        self._work, self._name, self._tuning, self._recipe = work, name, tuning, recipe
        run = self._run = work.run
        self._sharing = work.sharing
        self._file = run.snapshots(FINE_TUNED) / "start.caffemodel"  # for every seed
        self._worse = "worse" + name.removeprefix(FINE_TUNED)  # the key of its note
        self._train = Records(run.database("train"))
        given = tuning.given
        self._identity = identity_of(given.weights_path)
        if tuning.starts_from_svm:
            taken = (recipe.mean, recipe.scale, recipe.crop, recipe.classes, given.feature_blob)
            self._identity = fingerprint("svm", self._identity, self._train.identity(), taken)

    def _notes(self) -> dict[str, Any]:
        """What is known of this start, on these images and under this deploy file."""
        run = self._run
        key = fingerprint(self._identity, data_keys(run), digest(run.deploy(FINE_TUNED)))
        if run.stages.get("start", {}).get("key") != key:
            run.stages["start"] = {"key": key}
        return run.stages["start"]

    def train(self) -> None:
        given = self._tuning.given.weights_path
        start = Start(
            self._identity, self._svm if self._tuning.starts_from_svm else lambda _: given
        )
        finish_training(self._work, self._name, start, self._unless_worse)

    def _unless_worse(self, final: Path) -> Path:
        is_worse = self._tuning.starts_from_svm and self._notes().get(self._worse) == identity_of(
            final
        )
        return self._svm(self._file) if is_worse else final

    def falls_back(self) -> bool:
        """After measuring: whether the SVM has now taken the trained model's place."""
        run = self._run
        if not self._tuning.starts_from_svm:
            return False
        identity = identity_of(run.weights(self._name))
        if identity == self._identity:
            return False
        before, after = self._accuracy(), run.record["measured"][self._name]["figures"]["top1"]
        if before is None or after >= before:
            return False
        log.warning(
            f"Fine-tuning ended at {after:.1f}%, below the {before:.1f}% of the SVM that it "
            "started from, so the model keeps the SVM. The snapshots have the other weights"
        )
        self._notes()[self._worse] = identity
        run.save()
        self.train()
        return True

    def _svm(self, out: Path) -> Path:
        self._provide_svm(out)
        self._accuracy()
        return out

    def _provide_svm(self, path: Path) -> None:
        with suppress(InputError):
            if read_provenance(path).identity == self._identity:
                return
        self._write_svm(path)

    def _accuracy(self) -> float | None:
        """Of the SVM. None if an edited deploy file no longer takes it."""
        notes, engine = self._notes(), self._sharing.scoring
        if "top1" not in notes:
            self._provide_svm(self._file)
            files = ModelFiles(self._file, self._run.deploy(self._name))
            try:
                model = read_model(files, read_provenance(self._file), Stated(), engine.observe)
            except InputError:
                return None
            with Scoring(model, engine) as scoring:
                found = evaluate(scoring, Records(self._run.database("val")), Sweep())
            notes["top1"] = found.summary["top1"]
            self._run.save()
            log.info(f"The SVM that fine-tuning starts from gets {notes['top1']:.1f}% top-1")
        return notes["top1"]

    def _write_svm(self, out: Path) -> None:
        recipe, given = self._recipe, with_weights(self._tuning.given)
        model = _in_stock(given)
        mean = np.array(recipe.mean, np.float32).reshape(1, 1, -1)
        size, crop = as_size(recipe.size), as_size(recipe.crop or recipe.size)
        preparation = replace(model.preparation, mean=mean, size=size, crop=crop)
        blob = self._tuning.given.feature_blob
        given = replace(given, preparation=preparation)
        head = _fitted_head(
            Scoring(given, self._sharing.scoring), self._train, blob, recipe.classes
        )
        weights = {
            layer.name: model.weights[layer.name] for layer in model.graph.up_to(blob).learned
        }
        weights[self._tuning.deploy(recipe.classes).layer[-2].name] = head
        summary = self._train.summary()
        record = Provenance(
            mean=mean,
            scale=recipe.scale,
            size=size,
            crop=crop,
            resize=recipe.resize,
            classes=self._train.classes,
            names_inferred=self._train.names_inferred,
            held_out=summary.get("held_out", []),
            sample=summary.get("sample", []),
            identity=self._identity,
        )
        write_model(out, weights, record=record.as_record())


def _fitted_head(scoring: Scoring, train: Records, blob: str, classes: int) -> list[np.ndarray]:
    from ..transfer.extraction import unit_features
    from ..transfer.head import Samples, fit_head

    some = Spread(train.origin, SVM_IMAGES)
    with scoring:
        how = Sweep(svm_views(len(train)))
        batches = list(scoring.sweep(some, blob, how, unit_features, "Fitting an SVM"))
    features, labels = map(np.concatenate, zip(*batches))
    if labels.min() < 0 or labels.max() >= classes:
        raise InputError(f"{train.origin} has labels outside its {classes} classes")
    head = fit_head(Samples(features, labels, np.arange(len(labels)), classes, False), None)
    # A class without images must stay within reach of the training.
    return [head.weight, np.where(np.isin(np.arange(classes), labels), head.bias, -20)]
