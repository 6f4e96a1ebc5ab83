"""Classes summed into groups, such as indoor and outdoor."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..runtime.errors import InputError, some
from ..runtime.files import MIB, read_text
from .classes import class_name, in_order, number_finder, unquoted

_SEPARATOR = re.compile(r"[\s,;:=]+")
# Places365's IO_places365.txt gives its two groups only numbers.
_PLACES_LINE = re.compile(r"/[a-z]/(\S+)[\s,;]+([12])")
_PLACES_GROUPS = {"1": "indoor", "2": "outdoor"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Groups:
    names: list[str]
    of_class: np.ndarray  # the number of each class's group

    @cached_property
    def _membership(self) -> np.ndarray:
        return np.eye(len(self.names), dtype=np.float32)[self.of_class]

    def summed(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities @ self._membership


def read_groups(path: Path, classes: list[str] | None, outputs: int) -> Groups:
    """Each line is a class and then its group. Classes that the model lacks are passed over."""
    lines = [line.strip(" \t\r,;") for line in read_text(path, "groups file", 16 * MIB).split("\n")]
    lines = [line for line in lines if line and not line.startswith("# ")]
    places = [found for line in lines if (found := _PLACES_LINE.fullmatch(line))]
    is_of_places = bool(places) and len(places) >= len(lines) - 1  # there may be a header
    if not classes and is_of_places and len(places) == outputs:
        log.info(f"The model's classes are taken to be those of {path}, in its order")
        classes = [found[1] for found in places]
    if not classes or len(classes) != outputs:
        raise InputError(f"{path} goes by class names, which the model lacks. Give --labels")
    find = number_finder(classes)
    group_of: dict[int, str] = {}
    for line in lines:
        if entry := _entry(line, find):
            number, group = entry
            group = _PLACES_GROUPS.get(group, group) if is_of_places else group
            if group_of.setdefault(number, group) != group:
                raise InputError(f"{path} puts {classes[number]} in {group_of[number]} and {group}")
    if absent := [name for number, name in enumerate(classes) if number not in group_of]:
        raise InputError(
            f"{path} gives no group for {some(absent)}. Each line must be 'class group'"
        )
    names = in_order(group_of.values())
    return Groups(names, np.array([names.index(group_of[number]) for number in range(outputs)]))


def _entry(line: str, find: Callable[[str], int | None]) -> tuple[int, str] | None:
    """A group's name can have spaces only after a comma or a tab, or in quotes. Otherwise a line
    about a 'bar stool' could be one about a 'bar'."""
    gaps = list(_SEPARATOR.finditer(line))
    columns = [gap for gap in gaps if gap[0].strip(" ") or line.startswith('"', gap.end())]
    for gap in reversed(columns or gaps[-1:]):
        name, group = line[: gap.start()], line[gap.end() :]
        if name and group and (number := find(class_name(unquoted(name)))) is not None:
            if group == unquoted(group) and re.search(r"[,;\t]", group):
                raise InputError(f"{line!r} has more than the two columns of a groups file")
            return number, unquoted(group)
    return None
