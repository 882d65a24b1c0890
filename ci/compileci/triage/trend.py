"""Count the failing tests in each cell, build after build."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.version import Version

from compileci.causes.cause import causes_of, join_causes
from compileci.results.cell_run import CellRun, RunFacts
from compileci.results.header import InstalledBuild
from compileci.results.history import sort_by_commit
from compileci.triage.evidence import TrunkRuns


@dataclass(frozen=True)
class Count:
    """The number of failing tests, known ones too. An incomplete or narrowed run may have more."""

    failing: int
    complete: bool
    #: The arguments that narrowed a run which has all its results.
    narrowed: tuple[str, ...] = ()


@dataclass
class Trend:
    """One table: the cells of one torch label, with a column for each build, oldest first."""

    label: str
    builds: list[InstalledBuild] = field(default_factory=list)
    #: By cell, a count for each build that it ran on.
    rows: dict[str, list[Count | None]] = field(default_factory=dict)

    def difference(self, cell: str) -> int | None:
        """Return the change in failures since the cell's previous build, or None after a gap."""
        *earlier, last = self.rows[cell]
        previous = next(filter(None, reversed(earlier)), None)
        if not (last and previous):
            return None
        alike = last.narrowed and last.narrowed == previous.narrowed
        is_known = alike or (last.complete and previous.complete)
        return last.failing - previous.failing if is_known else None


class _Point(NamedTuple):
    started: float
    commit_order: tuple[int, int] | None
    label: str
    cell: str
    build: InstalledBuild
    failing: Count

    @property
    def column(self) -> str:
        """Return the key of the build's column, which its CPU and CUDA variants share."""
        return f"{Version(self.build.torch).public} {self.build.torch_commit}"


def trends(runs: Iterable[RunFacts], builds: int) -> list[Trend]:
    """Return a table for each torch label, of its last `builds` builds.

    A cell's count on a build is that of its newest run there, and of a narrowed run only if it has
    no other.
    """
    points = [
        _Point(
            head.started,
            head.commit_order,
            str(head.axes.get("torch", "")),
            head.cell,
            run.build,
            _count(run),
        )
        for run in runs
        if (head := run.header) and run.build
    ]
    points.sort(key=lambda point: point.started)
    columns: dict[str, dict[str, InstalledBuild]] = {}
    for point in points:
        columns.setdefault(point.label, {}).setdefault(point.column, point.build)
    counts: dict[str, dict[str, dict[str, Count]]] = {}
    newest = sort_by_commit(points[::-1], lambda point: point.commit_order)
    for point in sorted(newest, key=lambda point: bool(point.failing.narrowed)):
        row = counts.setdefault(point.label, {}).setdefault(point.cell, {})
        row.setdefault(point.column, point.failing)
    tables = []
    for label, by_key in columns.items():
        keys = list(by_key)[-builds:]
        rows = {
            cell: [found.get(key) for key in keys] for cell, found in sorted(counts[label].items())
        }
        tables.append(Trend(label, [by_key[key] for key in keys], rows))
    return tables


def _count(run: RunFacts) -> Count:
    failing, complete, _ = run.totals
    if complete and run.header and run.is_narrowed:
        return Count(failing, complete=False, narrowed=tuple(run.header.selection))
    return Count(failing, complete)


@dataclass
class Overnight:
    """The (cell, test) pairs that changed since the last scheduled run, by cause."""

    broke: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    fixed: dict[str, list[tuple[str, str]]] = field(default_factory=dict)


def overnight(tonight: Iterable[CellRun], trunk_runs: TrunkRuns) -> Overnight:
    """Return what a new torch broke and fixed.

    Known failures count, and a cell whose build stayed does not. Each cell is held against its last
    run on the build of the previous scheduled run, which has the latest code that was tried with
    that build.
    """
    news = Overnight()
    for cell in tonight:
        began = min(header.started for header in cell.headers)
        past = [run for run in trunk_runs(cell.name) if run.header and run.header.started < began]
        last_night = next(
            (run for run in past if run.header and run.header.event == "schedule"), None
        )
        if last_night is None or cell.has_same_build(last_night):
            continue
        before = next(
            r for r in past if r.has_same_build(last_night) and r.has_same_selection(last_night)
        ).load()
        for test in sorted(cell.results.keys() & before.results.keys()):
            now, then = cell.results[test], before.results[test]
            if (
                now.passed_on_retry
                or then.passed_on_retry
                or then.status not in ("passed", "failed")
            ):
                continue
            if now.status == "failed" and set(causes_of(now)) != set(causes_of(then)):
                news.broke.setdefault(join_causes(causes_of(now)), []).append((cell.name, test))
            elif (then.status, now.status) == ("failed", "passed"):
                news.fixed.setdefault(join_causes(causes_of(then)), []).append((cell.name, test))
    return news
