"""Which rows and columns a comparison has."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import NamedTuple

from ...runtime.errors import some
from ..run.results import with_spread
from ..run.settings import ABSENT, differing
from .entries import UNKNOWN, Entry
from .paired import Difference, difference


class Figure(NamedTuple):
    mean: float | None
    spread: float | None


@dataclass(frozen=True)
class Row:
    entry: Entry
    settings: list[str]
    figures: list[Figure]
    against: str  # the row that it is tested against, if any
    difference: Difference | None

    @property
    def words(self) -> list[str]:
        entry = self.entry
        return [entry.run, entry.net, entry.recipe, *self.settings]

    @property
    def seeds(self) -> int:
        return len(self.entry.figures.get("seeds", [0]))


@dataclass(frozen=True)
class Comparison:
    settings: list[str]  # the titles of those columns
    figures: list[str]
    groups: dict[str, list[Row]]  # by the validation images, which their title names

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self.groups.values() for row in rows]

    @property
    def word_columns(self) -> list[str]:
        return ["Run", "Model", "Recipe", *self.settings]

    def grid(self, rows: Sequence[Row]) -> list[list[str]]:
        """A header and some of its rows, for people."""
        has_tests = any(row.against for row in rows)
        tests = ["Against", "Gain", "p"] * has_tests
        grid = [[*self.word_columns, "Seeds", *self.figures, "Seconds", *tests]]
        for row in rows:
            seconds, found = row.entry.seconds, row.difference
            cells = [str(row.seeds), *(with_spread(*figure) for figure in row.figures)]
            cells.append("" if seconds is None else f"{seconds:,.0f}")
            if has_tests:
                cells.append(row.against)
                cells += [f"{found.points:+.1f}", _p_value(found.p)] if found else ["", ""]
            grid.append([*row.words, *cells])
        return grid

    def notes(self) -> list[str]:
        rows = self.rows
        notes = ["Per cent, with ten views. Seconds are one seed's training, with any start."]
        if any(row.seeds > 1 for row in rows):
            notes.append("Figures are the mean over the seeds, ± their standard deviation.")
        if any(row.difference for row in rows):
            notes.append("Gain is in top-1, and p is from a test that is paired by image.")
        if any(row.difference and row.seeds == 1 for row in rows):
            notes.append(
                "With one seed, p says that two models differ, not that their settings do."
            )
        if len(self.groups) > 1:
            notes.append("Figures on different validation images cannot be compared.")
        if lost := _runs([row for row in rows if row.entry.hits is None]):
            notes.append(f"The predictions of {lost} are gone, so there is no test.")
        if old := _runs([row for row in rows if not row.entry.is_recorded]):
            notes.append(f"The settings of {old} were not recorded, and are read from the files.")
        return notes


def _runs(rows: Sequence[Row]) -> str:
    return some(list(dict.fromkeys(row.entry.run for row in rows)))


def _p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def compare(entries: Sequence[Entry]) -> Comparison:
    settings, figures = _settings(entries), _figures(entries)
    groups: dict[str, list[Row]] = {}
    for members in _by_images(entries):
        first = members[0]
        title = f"{first.figures['images']:,} validation images of {first.general['data']}"
        rows = groups[_free(title, groups)] = []
        for entry in members:
            rival = _rival(entry, members)
            rows.append(
                Row(
                    entry,
                    [column[entry] for column in settings.values()],
                    [column.get(entry, Figure(None, None)) for column in figures.values()],
                    _name(rival, entry) if rival else "",
                    _difference(entry, rival) if rival else None,
                )
            )
    return Comparison(list(settings), list(figures), groups)


def _free(title: str, taken: Collection[str]) -> str:
    numbered = (f"{title} ({number})" for number in count(2))
    return next(name for name in chain([title], numbered) if name not in taken)


def _by_images(entries: Sequence[Entry]) -> list[list[Entry]]:
    groups: list[list[Entry]] = []
    for entry in entries:
        if own := next((group for group in groups if entry.has_images_of(group[0])), None):
            own.append(entry)
        else:
            groups.append([entry])
    return groups


def _rival(entry: Entry, members: Sequence[Entry]) -> Entry | None:
    """The first row of the same net or, for that one, the first of all."""
    same_net = next(other for other in members if other.net == entry.net)
    return next((other for other in (same_net, members[0]) if other is not entry), None)


def _name(rival: Entry, entry: Entry) -> str:
    pairs = ((rival.run, entry.run), (rival.net, entry.net))
    return " ".join(theirs for theirs, ours in pairs if theirs != ours)


def _difference(entry: Entry, rival: Entry) -> Difference | None:
    if entry.hits is None or rival.hits is None:
        return None
    if entry.has_order_of(rival):
        return difference(entry.hits, rival.hits)
    if entry.roster is None or rival.roster is None:
        return None
    return difference(entry.hits[:, entry.roster.order], rival.hits[:, rival.roster.order])


def _settings(entries: Sequence[Entry]) -> dict[str, dict[Entry, str]]:
    """Recipes and depths differ in hundreds of fields, for which their names stand. Beyond those,
    this has what was changed in any run, and what differs between runs of one kind."""
    keys = [key for entry in entries for key in entry.figures.get("changes", ())]
    kinds = (tuple(filter(entry.is_like, entries)) for entry in entries)
    for kind in dict.fromkeys(kinds):
        keys += differing([entry.settings for entry in kind])
    tables = [entry.general | entry.settings for entry in entries]
    alike: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for key in dict.fromkeys([*differing([entry.general for entry in entries]), *keys]):
        column = tuple(table.get(key, ABSENT) for table in tables)
        if len(set(column) - {UNKNOWN}) > 1:  # one change in many layers takes one column
            owner, _, field = key.rpartition(" ")
            alike.setdefault((field, column), []).append(owner)
    return {
        f"{_several(owners)} {field}".strip(" ,"): dict(zip(entries, column))
        for (field, column), owners in alike.items()
    }


def _several(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) < 3 else f"{names[0]} (+{len(names) - 1})"


def _figures(entries: Sequence[Entry]) -> dict[str, dict[Entry, Figure]]:
    columns: dict[str, dict[Entry, Figure]] = {"Top-1": {}, "Top-5": {}}
    titles: dict[tuple[str, str | None], str] = {}
    for entry in entries:
        figures, spread = entry.figures, entry.figures.get("spread", {"transfer": {}})
        columns["Top-1"][entry] = Figure(figures["top1"], spread.get("top1"))
        if entry.classes > 5:
            columns["Top-5"][entry] = Figure(figures["top5"], spread.get("top5"))
        for name, mean in figures["transfer"].items():
            # Other images under the same name get a column of their own.
            title = titles.setdefault((name, entry.transfer_keys[name]), _free(name, columns))
            columns.setdefault(title, {})[entry] = Figure(mean, spread["transfer"].get(name))
    return {title: column for title, column in columns.items() if column}
