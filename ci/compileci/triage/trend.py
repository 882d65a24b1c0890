"""Failing tests in each cell, build after build."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.version import Version

from compileci.results.folding import CellRun
from compileci.results.header import Installed


@dataclass(frozen=True)
class Count:
    """Failing tests, known ones too. An incomplete run may have had more."""

    failing: int
    complete: bool


@dataclass
class Trend:
    """One table: the cells of one torch label, with a column for each build, oldest first."""

    label: str
    builds: list[Installed] = field(default_factory=list)
    #: By cell, a count for each build that it ran on.
    rows: dict[str, list[Count | None]] = field(default_factory=dict)

    def difference(self, cell: str) -> int | None:
        """The last build against the cell's previous one. Unknown if either run has gaps."""
        *earlier, last = self.rows[cell]
        previous = next(filter(None, reversed(earlier)), None)
        if last and previous and last.complete and previous.complete:
            return last.failing - previous.failing
        return None


def trends(runs: Iterable[CellRun], builds: int) -> list[Trend]:
    """The newest run of each cell on each of the last `builds` builds of its label."""
    points = [
        (run.header, run.build, Count(_failing(run), run.complete))
        for run in runs
        if run.header and run.build
    ]
    columns: dict[str, dict[str, Installed]] = {}
    counts: dict[str, dict[str, dict[str, Count]]] = {}
    for header, build, count in sorted(points, key=lambda point: point[0].started):
        label = str(header.axes.get("torch", ""))
        key = f"{Version(build.torch).public} {build.torch_commit}"  # one column for CPU and CUDA
        columns.setdefault(label, {}).setdefault(key, build)
        counts.setdefault(label, {}).setdefault(header.cell, {})[key] = count
    tables = []
    for label, by_key in columns.items():
        keys = list(by_key)[-builds:]
        rows = {
            cell: [found.get(key) for key in keys] for cell, found in sorted(counts[label].items())
        }
        tables.append(Trend(label, [by_key[key] for key in keys], rows))
    return tables


def _failing(run: CellRun) -> int:
    return sum(result.status == "failed" for result in run.results.values())
