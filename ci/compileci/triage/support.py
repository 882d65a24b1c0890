"""Work out the support table: what each cell's tests have shown about each public subject.

Verdicts play no part. To a library's user, a known failure is a failure like any other.
"""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from compileci.causes import plain_words
from compileci.causes.cause import Cause
from compileci.protocol import coverage
from compileci.protocol.counts import SubjectCounts
from compileci.protocol.kinds import KINDS, ConfigKind
from compileci.results.cell_run import CellRun, RunFacts
from compileci.results.header import Header
from compileci.results.history import History, newest_runs_first
from compileci.results.outcomes import Result
from compileci.triage import break_sites, support_evidence
from compileci.triage.support_evidence import Evidence

Status = Literal["works", "breaks", "wrong", "fails", "not_compared"]

_INCOMPLETE = "the run is incomplete"
_NO_VALUES = "no check has compared its own values"
_NOT_IN_THE_RUN = "no test of this cell has it"
#: The table's readers have not read the manual.
_FOR_USERS = {coverage.REASONS["inside"]: "called only inside another function"}


class Fault(NamedTuple):
    """One cause of a wrong result, an error or a graph break."""

    status: Status
    #: The cause in our own words, and what torch or the library has said.
    cause: str
    message: str
    #: `file:line`, or nothing.
    place: str
    #: Whether the place is in the repository, and so can be linked.
    is_own: bool
    #: The `CallKind.dtypes` of the calls that have shown it. Empty if they are not known.
    dtypes: tuple[str, ...] = ()
    #: If the config runs a call in several ways, those that have shown it: `dynamic shapes`.
    ways: tuple[str, ...] = ()


@dataclass(frozen=True)
class Square:
    """What one cell has shown about one subject."""

    status: Status
    #: The `CallKind.dtypes` for which every compared call has agreed with eager.
    dtypes: tuple[str, ...] = ()
    #: The worst first.
    faults: tuple[Fault, ...] = ()
    breaks: int = 0
    #: Why calls were not compared, apart from those that a compared call stands for.
    gaps: tuple[str, ...] = ()

    @property
    def works(self) -> bool:
        return self.status in ("works", "breaks")


class Tally(NamedTuple):
    """Numbers of subjects. One with graph breaks counts as working."""

    works: int
    compared: int
    all: int


@dataclass(frozen=True)
class Column:
    """One run of one cell."""

    cell: str
    header: Header
    #: The day on which the run began, in UTC.
    date: str
    is_complete: bool
    is_narrowed: bool
    squares: dict[str, Square]
    #: By subject, its module.
    modules: dict[str, str]
    #: The modules that `compile` covers and no test imports. Their subjects are not known.
    unimported: list[str]

    @property
    def kind(self) -> ConfigKind | None:
        """Return the kind of the cell's config, or None if this release does not know it."""
        return KINDS.get(str(self.header.axes.get("kind")))

    def square_of(self, subject: str) -> Square:
        reason = _NOT_IN_THE_RUN if self.is_complete else _INCOMPLETE
        return self.squares.get(subject) or Square("not_compared", gaps=(reason,))

    def tally(self, names: Iterable[str]) -> Tally:
        squares = list(map(self.square_of, names))
        compared = sum(square.status != "not_compared" for square in squares)
        return Tally(sum(square.works for square in squares), compared, len(squares))


@dataclass(frozen=True)
class Table:
    """Subjects against cells, both sorted by name."""

    columns: list[Column]
    #: By module, its subjects.
    modules: dict[str, list[str]]

    @property
    def subjects(self) -> list[str]:
        return [name for names in self.modules.values() for name in names]


def runs_in_history(history: History) -> dict[str, Iterable[RunFacts]]:
    """Return the runs, newest first, of each cell that the matrix of the newest run still has."""
    newest = newest_runs_first(history.recent(history.cells(), 1))
    current = newest[0].load().policy.cells if newest else []
    return {cell: history.runs(cell) for cell in history.cells() if cell in current or not current}


def make_table(runs: Mapping[str, Iterable[RunFacts]]) -> tuple[Table, list[str]]:
    """Return the table of these cells' runs, newest first, and why any cell has no column."""
    columns, left_out = [], []
    for cell in sorted(runs):
        newest_first = list(runs[cell])
        chosen = _choose_run(newest_first)
        if chosen and (run := chosen.load()).has_subjects:
            columns.append(_make_column(run, _list_other_results(chosen, run, newest_first)))
        else:
            left_out.append(f"{cell} has no report that names the functions of its tests")
    homes: dict[str, str] = {}
    for column in columns:
        homes |= {name: home or homes.get(name, "") for name, home in column.modules.items()}
    modules = defaultdict(list)
    for name in sorted(homes, key=lambda name: (homes[name], name.casefold(), name)):
        modules[homes[name]].append(name)
    return Table(columns, dict(modules)), left_out


def _choose_run(newest_first: Iterable[RunFacts]) -> RunFacts | None:
    """Return a cell's newest run of all tests, or a later narrow one in which other code fails."""
    narrowed: list[RunFacts] = []
    for run in newest_first:
        if not run.is_narrowed:
            newer = (each for each in narrowed if _code_of(each) != _code_of(run))
            return next((each for each in newer if each.totals.failing), run)
        narrowed.append(run)
    return next(iter(narrowed), None)


def _list_other_results(
    chosen: RunFacts, run: CellRun, newest_first: list[RunFacts]
) -> Iterable[Result]:
    """Return the newest result of each test that other runs of the same code have.

    A selection may add tests, as `-m slow` does. Of earlier runs, only such tests count.
    """
    found: dict[str, Result] = {}
    place = next(at for at, each in enumerate(newest_first) if each is chosen)
    for at, other in enumerate(newest_first):
        is_alike = _code_of(other) == _code_of(run) and other.has_same_config(run)
        is_of_use = at < place or not other.has_same_selection(run)
        for test, result in other.load().results.items() if is_alike and is_of_use else ():
            if _has_run(result) and (at < place or not _has_run(run.results.get(test))):
                found.setdefault(test, result)
    return found.values()


def _has_run(result: Result | None) -> bool:
    return bool(result and (result.graphs or result.failures))


def _code_of(run: RunFacts) -> tuple[object, ...]:
    return run.commit, run.header and run.header.changes, run.build and run.build.key


def _make_column(run: CellRun, others: Iterable[Result]) -> Column:
    assert run.header
    evidence, reach = support_evidence.gather(run, others), run.reach
    modules = {name: _module_of(name, run.header) for name in reach} | {
        name: evidence[name].module
        for name in evidence.keys() - reach.keys()
        if name and not name.startswith(("_", "<"))
    }
    squares = {
        name: _make_square(evidence[name], reach.get(name), run.definitions.get(name, ""), run)
        for name in modules
    }
    date = time.strftime("%Y-%m-%d", time.gmtime(run.started))
    is_complete, is_narrowed = run.has_all_results, run.is_narrowed
    return Column(
        run.name, run.header, date, is_complete, is_narrowed, squares, modules, run.unimported
    )


def _make_square(
    evidence: Evidence, counts: SubjectCounts | None, definition: str, run: CellRun
) -> Square:
    definition = definition or evidence.place
    failures = _merge_alike(_make_fault(cause, definition, run) for cause in evidence.failures)
    sites = break_sites.group_by_site(evidence.breaks).values()
    causes = (break_sites.cause_of(sorted(alike)) for alike in sites)
    breaks = _merge_alike(_make_fault(cause, definition, run, "breaks") for cause in causes)
    gaps = sorted(coverage.count_blind_spots(counts)) if counts else []
    gaps += [coverage.REASONS["left_out"]] if counts and counts.left_out else []

    if failures:
        is_known = run.has_all_results and not evidence.doubts
        is_bounded = is_known and all(fault.dtypes for fault in failures)
        working = evidence.dtypes.difference(*(fault.dtypes for fault in failures))
        dtypes = tuple(sorted(working)) if is_bounded else ()
        return Square(failures[0].status, dtypes, (*failures, *breaks), len(sites), tuple(gaps))
    if not run.has_all_results:  # a test that is missing may be the one that fails
        return Square("not_compared", gaps=(_INCOMPLETE,))
    if evidence.doubts or not evidence.is_compared:
        unreached = (counts and coverage.why_not_compared(counts)) or _NO_VALUES
        if unreached == coverage.NEVER_CALLED and run.is_narrowed:
            unreached = coverage.NOT_CALLED_HERE
        reason = min(evidence.doubts, default=_FOR_USERS.get(unreached, unreached))
        return Square("not_compared", (), breaks, len(sites), (reason,))
    status: Status = "breaks" if sites else "works"
    return Square(status, tuple(sorted(evidence.dtypes)), breaks, len(sites), tuple(gaps))


def _make_fault(cause: Cause, definition: str, run: CellRun, status: Status = "fails") -> Fault:
    error = cause.error
    calls = error.mismatch.calls if error and error.mismatch else [error] if error else []
    place, is_own = run.places.locate_innermost([definition, *cause.frames, cause.place])
    return Fault(
        "wrong" if cause.mismatch else status,
        *plain_words.explain(cause),
        re.sub(r"(:\d+) in .*", r"\1", place),
        is_own,
        tuple(call.kind.dtypes for call in calls if call.kind),
        tuple(call.runner for call in calls if call.runner),
    )


def _merge_alike(faults: Iterable[Fault]) -> tuple[Fault, ...]:
    """Return each fault once with all its dtypes and ways, wrong results first."""
    alike = defaultdict(list)
    for fault in faults:
        alike[fault._replace(dtypes=(), ways=())].append(fault)
    merged = (
        fault._replace(
            dtypes=tuple(sorted({dtype for each in same for dtype in each.dtypes})),
            ways=tuple(sorted({way for each in same for way in each.ways})),
        )
        for fault, same in alike.items()
    )
    return tuple(sorted(merged, key=lambda fault: (fault.status != "wrong", fault)))


def _module_of(subject: str, header: Header) -> str:
    """Return the module in a subject's dotted name. A method's name has its class too."""
    home = subject.rpartition(".")[0]
    while "." in home and home not in header.modules and home.rpartition(".")[2][:1].isupper():
        home = home.rpartition(".")[0]
    return home
