"""What a model got right and wrong on the validation set."""

import base64
import csv
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage

from ...data.images import encode, resize
from ...data.records import Records
from ...formats.spreadsheet import as_text

_LABELLED_UP_TO = 40  # classes whose names fit along the matrix's edge
_SHOWN = 18


@dataclass(frozen=True)
class Outcomes:
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    names: Sequence[str]

    def per_class(self) -> list[dict[str, Any]]:
        """From the hardest class to the easiest."""
        counts = np.bincount(self.labels)
        right = np.bincount(self.labels, weights=self.labels == self.predicted)
        rows = [
            {
                "label": n,
                "name": self.names[n],
                "images": int(counts[n]),
                "top1": 100 * right[n] / counts[n],
            }
            for n in np.flatnonzero(counts).tolist()
        ]
        return sorted(rows, key=lambda row: row["top1"])

    def confusion(self) -> dict[str, Any]:
        counts, size = np.bincount(self.labels), len(self.names)
        pairs = Counter(zip(self.labels.tolist(), self.predicted.tolist()))
        shares = np.zeros((size, size))
        for (true, guess), count in pairs.items():
            shares[true, guess] = count / counts[true]
        order = list(range(size))
        if size > _LABELLED_UP_TO:  # classes that are taken for each other then form blocks
            distances = 1 - np.sqrt((shares + shares.T) / 2)[np.triu_indices(size, 1)]
            order = leaves_list(linkage(distances, "average")).tolist()
        place = {label: index for index, label in enumerate(order)}
        cells = [
            {
                "x": place[guess],
                "y": place[true],
                "true": self.names[true],
                "guess": self.names[guess],
                "count": count,
                "share": shares[true, guess],
                "right": true == guess,
            }
            for (true, guess), count in pairs.most_common()
        ]
        return {
            "size": size,
            "names": [self.names[label] for label in order] if size <= _LABELLED_UP_TO else [],
            "cells": cells,
            "worst": [cell for cell in cells if not cell["right"]][:_SHOWN],
        }

    def mistakes(self, records: Records) -> list[dict[str, Any]]:
        wrong = np.flatnonzero(self.labels != self.predicted)
        found = []
        for index in wrong[np.argsort(-self.confidence[wrong], stable=True)[:_SHOWN]].tolist():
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


def per_class_csv(rows: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["label", "class", "images", "top1"])
    for row in sorted(rows, key=lambda row: row["label"]):
        writer.writerow([row["label"], as_text(row["name"]), row["images"], f"{row['top1']:.2f}"])
    return text.getvalue()
