"""The tables of docs/performance.md. Each lies between two comments there."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from placesvgg_caffe.runtime.machine import hardware

from .bench import ROOT, Bench, Row

_PAGE = ROOT / "docs/performance.md"


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


@dataclass(frozen=True)
class Table:
    name: str
    columns: Row
    jobs: Mapping[str, Callable[[Bench], Iterator[Row]]]

    def measure(self, bench: Bench, jobs: Iterable[str]) -> list[str]:
        """Its lines, each of which is printed as soon as it is known."""
        lines = [_line(self.columns), "|---" * len(self.columns) + "|"]
        print("", *lines, sep="\n", flush=True)
        for job in jobs:
            for row in self.jobs[job](bench):
                lines.append(_line(row))
                print(lines[-1], flush=True)
        return lines

    def write(self, lines: list[str], bench: Bench) -> None:
        opening, closing = f"<!-- {self.name} -->", f"<!-- /{self.name} -->"
        before, rest = _PAGE.read_text().split(opening)
        machine = hardware()
        setting = (
            f"On {machine['cores']} cores of an {machine['cpu']} ({bench.processor}), "
            f"with {bench.photographs_title}:"
        )
        table = "\n".join([opening, setting, "", *lines, "", closing])
        _PAGE.write_text(before + table + rest.split(closing)[1])
