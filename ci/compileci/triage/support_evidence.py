"""Gather what a cell's tests have shown about each subject, for the support table.

A result counts for or against a subject only if it can be of no other. A failure that may be of
several makes each of them doubtful, so that none is shown as working and none is accused.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from compileci.causes.cause import Cause, cause_of_death, cause_of_error, compiled_causes_of
from compileci.results import subjects
from compileci.results.cell_run import CellRun
from compileci.results.compile_counts import Break, Graphs
from compileci.results.header import Measurement
from compileci.results.outcomes import FailedAttempt, Result

_ONE_OF_SEVERAL = "a test fails that compiles it with other code"
_DEAD_TEST = "a test that calls it has crashed or timed out"
_NO_GRAPHS = Graphs("", 0, ())


@dataclass
class Evidence:
    """All that a cell's tests have shown about one subject."""

    is_compared: bool = False
    #: The `CallKind.dtypes` of the compared calls, whether they have agreed or not.
    dtypes: set[str] = field(default_factory=set)
    failures: list[Cause] = field(default_factory=list)
    breaks: set[Break] = field(default_factory=set)
    #: Why it may be at fault though no failure is pinned on it.
    doubts: set[str] = field(default_factory=set)
    #: For a subject of `compile_check` alone, its public module and its `file:line`.
    module: str = ""
    place: str = ""


def gather(run: CellRun, others: Iterable[Result] = ()) -> dict[str, Evidence]:
    """Return the evidence by subject. A checked function that a pattern matches has that name.

    `others` are results of the same code, from other runs. They count only if they show a fault.
    """
    gatherer = _Gatherer(run)
    for result in run.results.values():
        gatherer.add(result)
    for result in others:
        if result.failures or result.expected_errors or subjects.breaks_of(result):
            gatherer.add(result)
    return gatherer.found


@dataclass(frozen=True)
class _Checks:
    """How a test's uses of `compile_check` relate to the subjects that patterns match."""

    #: By the name in a check, the name of its row.
    rows: dict[str, str]
    #: The checked functions that no pattern matches, such as lambdas, and the subjects they call.
    #: A wrapper may convert arguments or drop a result, so its passing shows nothing of those.
    wrappers: set[str]
    wrapped: set[str]

    def row_of(self, name: str) -> str:
        return self.rows.get(name, name)


class _Gatherer:
    def __init__(self, run: CellRun) -> None:
        self._run = run
        self.found: dict[str, Evidence] = defaultdict(Evidence)
        self._by_place: dict[str, list[str]] = defaultdict(list)
        for name, place in run.definitions.items():
            self._by_place[place].append(name)

    def add(self, result: Result) -> None:
        graphs = result.graphs or _NO_GRAPHS
        names = {name: self._resolve(name, at, graphs.in_checks) for name, _, at in graphs.homes}
        for name, module, place in graphs.homes:
            self.found[names[name]].module, self.found[names[name]].place = module, place
        wrappers = {name for name in names if names[name] not in graphs.in_checks}
        checks = _Checks(names, wrappers, set(graphs.in_checks) - set(names.values()))
        if self._run.lacks(Measurement.LEDGER):  # and so has neither dtypes nor `in_checks`
            unmatched = {name for name, _ in graphs.subjects} - (result.reach or {}).keys()
            checks = _Checks({}, unmatched, _compared_in(result))
            for name in checks.wrapped:
                self.found[name].is_compared = True
        self._add_comparisons(graphs, checks)
        self._add_failures(result, checks)

    def _add_comparisons(self, graphs: Graphs, checks: _Checks) -> None:
        for name, dtypes in graphs.dtypes:
            if name in checks.wrappers and checks.row_of(name) in self._run.definitions:
                continue  # it only has the name of a function that it has not called
            self.found[checks.row_of(name)].is_compared = True
            self.found[checks.row_of(name)].dtypes.add(dtypes)
        for each in graphs.breaks:
            self.found[checks.row_of(each.subject)].breaks.add(each)

    def _add_failures(self, result: Result, checks: _Checks) -> None:
        for failure in result.failures:
            if failure.death:
                self._add_death(failure, result)
        for cause in (*compiled_causes_of(result), *map(cause_of_error, result.expected_errors)):
            if cause.death or cause.text.startswith("OverBudget"):
                continue
            if cause.subject:
                self._blame(cause, [checks.row_of(cause.subject)])
                self._doubt(checks.wrapped if cause.subject in checks.wrappers else ())
                continue
            compiled = (name for name, _ in (result.graphs or _NO_GRAPHS).subjects)
            suspects = {*_compared_in(result), *map(checks.row_of, compiled)}
            # A test with a compiler of its own may fail by that, whatever the cell.
            if any(counts.own_compiler for counts in (result.reach or {}).values()):
                self._doubt(suspects)
            else:
                self._blame(cause, suspects)

    def _resolve(self, name: str, place: str, candidates: Collection[str]) -> str:
        """Return the candidate that is a checked function itself, or else that function's name.

        A place alone does not tell, as partials and subclasses share theirs.
        """
        there = self._by_place[place] if place else []
        same = [each for each in there if each in candidates]
        named = [each for each in same or there if each.rpartition(".")[2] == name]
        return same[0] if len(same) == 1 else named[0] if len(named) == 1 else name

    def _blame(self, cause: Cause, suspects: Collection[str]) -> None:
        if len(suspects) == 1:
            self.found[next(iter(suspects))].failures.append(cause)
        else:
            self._doubt(suspects)

    def _doubt(self, suspects: Iterable[str]) -> None:
        for name in suspects:
            self.found[name].doubts.add(_ONE_OF_SEVERAL)

    def _add_death(self, failure: FailedAttempt, result: Result) -> None:
        """Blame the subject that was compiled last. What the test had found in others is lost."""
        called = [name for name, _ in failure.subjects]
        names = [self._resolve(name, place, called) for name, place in failure.subjects]
        on_the_stack = subjects.subjects_in_crashes({"": result}, self._run.definitions)
        self._blame(cause_of_death(failure), list(filter(None, names[-1:])) or on_the_stack)
        for name in filter(None, names):
            self.found[name].doubts.add(_DEAD_TEST)


def _compared_in(result: Result) -> set[str]:
    return {name for name, counts in (result.reach or {}).items() if counts.compared}
