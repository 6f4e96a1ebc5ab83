"""What a model got right and wrong on the validation set."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage

from ...data.images import encode, resize
from ...data.records import Records
from .sheets import sheet

_IN_ORDER_UP_TO = 40  # classes, whose matrix can be taken in at once
_MISTAKES = 18
_RIVALS = 3


@dataclass(frozen=True)
class Outcomes:
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    names: Sequence[str]

    @cached_property
    def _guesses(self) -> list[Counter[int]]:
        """For each true class, how often each class was predicted."""
        guesses: list[Counter[int]] = [Counter() for _ in self.names]
        for true, guess in sorted(zip(self.labels.tolist(), self.predicted.tolist())):
            guesses[true][guess] += 1
        return guesses

    def per_class(self) -> list[dict[str, Any]]:
        """From the hardest class to the easiest, and then those that were not measured."""
        rows: list[dict[str, Any]] = []
        for label, guesses in enumerate(self._guesses):
            wrong = [(self.names[n], count) for n, count in guesses.most_common() if n != label]
            rows.append(
                {
                    "label": label,
                    "name": self.names[label],
                    "images": guesses.total(),
                    "top1": 100 * guesses[label] / guesses.total() if guesses else None,
                    "taken_for": wrong[:_RIVALS],
                }
            )
        return sorted(rows, key=lambda row: (row["top1"] is None, row["top1"]))

    def _order(self) -> list[int]:
        """Many classes are sorted so that those which are taken for each other form blocks."""
        size = len(self.names)
        if size <= _IN_ORDER_UP_TO:
            return list(range(size))
        shares = np.zeros((size, size), np.float32)
        for true, guesses in enumerate(self._guesses):
            shares[true, list(guesses)] = np.array(list(guesses.values())) / guesses.total()
        distances = 1 - np.sqrt((shares + shares.T) / 2)[np.triu_indices(size, 1)]
        return leaves_list(linkage(distances, "average")).tolist()

    def confusion(self) -> dict[str, Any]:
        """Each row has only its cells that are not zero, each with the gap before it."""
        order, rows = self._order(), []
        place = {label: index for index, label in enumerate(order)}
        for true in order:
            guesses, cells, end = self._guesses[true], [], 0
            for guess in sorted(guesses, key=place.__getitem__):
                count, gap, end = guesses[guess], place[guess] - end, place[guess] + 1
                share, is_right = count / guesses.total(), guess == true
                cells.append({"gap": gap, "count": count, "share": share, "is_right": is_right})
            rows.append({"name": self.names[true], "cells": cells, "rest": len(order) - end})
        return {"rows": rows, "is_sorted": len(order) > _IN_ORDER_UP_TO}

    def mistakes(self, records: Records) -> list[dict[str, Any]]:
        wrong = np.flatnonzero(self.labels != self.predicted)
        found = []
        for index in wrong[np.argsort(-self.confidence[wrong], stable=True)[:_MISTAKES]].tolist():
            thumbnail = encode(resize(records.load(index)[0], (160, 160)), "jpg")
            found.append(
                {
                    "image": "data:image/jpeg;base64," + base64.b64encode(thumbnail).decode(),
                    "file": "/".join(records.file_name(index).split("/")[-2:]),
                    "true": self.names[self.labels[index]],
                    "guess": self.names[self.predicted[index]],
                    "confidence": 100 * float(self.confidence[index]),
                }
            )
        return found

    def per_class_csv(self) -> str:
        rows = []
        for row in sorted(self.per_class(), key=lambda row: row["label"]):
            top1 = None if row["top1"] is None else round(row["top1"], 2)
            rival = row["taken_for"][0] if row["taken_for"] else (None, None)
            rows.append([row["label"], row["name"], row["images"], top1, *rival])
        return sheet(["label", "class", "images", "top1", "taken_for", "taken_for_images"], rows)

    def confusion_csv(self) -> str:
        rows = (
            [true, self.names[true], guess, self.names[guess], count]
            for true, guesses in enumerate(self._guesses)
            for guess, count in guesses.most_common()
        )
        return sheet(["label", "class", "predicted_label", "predicted_class", "images"], rows)
