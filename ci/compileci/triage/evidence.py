"""Find what the base and trunk say about a cell. The change's own results are no evidence."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from compileci.causes.cause import Cause, causes_of
from compileci.causes.faults import Fault, faults_of
from compileci.causes.identity import is_same_call_in_another_test
from compileci.protocol.names import Rename, make_renamer
from compileci.results.cell_run import CellRun, RunFacts, have_same_processor
from compileci.results.header import Measurement, Policy, Problem, Standing
from compileci.results.outcomes import Result
from compileci.triage import renames
from compileci.triage.against_base import is_no_worse

T = TypeVar("T")
#: A function from a cell's name to its trunk runs, newest first.
TrunkRuns = Callable[[str], Iterable[RunFacts]]

#: The most runs of the base commit that are loaded from history.
_MOST_BASE_RUNS = 3
_USE_AGAINST = "run with --against"
#: The result of a test that the base is known not to have.
ABSENT = Result("not_run")


@dataclass
class Evidence:
    """The base's answers, its stored reports and trunk's history, for one cell."""

    cell: CellRun
    #: This cell in the base's reports.
    stored: CellRun | None
    base_commit: str | None
    trunk_runs: TrunkRuns | None
    trunk: bool

    def __post_init__(self) -> None:
        self._loaded: dict[int, CellRun] = {}
        if self.stored and not self.cell.has_same_config(self.stored):
            self.stored = None

    @functools.cached_property
    def history(self) -> list[RunFacts]:
        """Return trunk's runs, newest first, without the run that is being judged."""
        own = {header.started for header in self.cell.headers}
        recorded = self.trunk_runs(self.cell.name) if self.trunk_runs else ()
        runs: Iterable[RunFacts] = filter(self.cell.has_same_config, recorded)
        if self.cell.is_repeated:  # it keeps its verdict, whatever has been recorded since
            runs = (run for run in runs if (run.started or 0) < max(own))
        return [run for run in runs if own.isdisjoint(header.started for header in run.headers)]

    @functools.cached_property
    def base_runs(self) -> list[CellRun]:
        """Return the base commit's runs on any build, those with this run's selection first."""
        if any(header.base and header.base.is_the_change for header in self.cell.headers):
            return []
        runs = [self.stored] if self.stored and not self._has_own_reports_as_base else []
        runs += self._load_base_runs()
        return sorted(runs, key=lambda run: not self.cell.has_same_selection(run))

    def _load_base_runs(self) -> Iterator[CellRun]:
        """Yield the base's recorded runs that are most like this one, until one says all."""
        cell = self.cell

        def likeness(run: RunFacts) -> tuple[bool, ...]:
            same_processor = have_same_processor(cell.headers, run.headers)
            return cell.has_same_build(run), cell.has_same_selection(run), same_processor

        recorded = [r for r in self.history if self.base_commit and r.commit == self.base_commit]
        for facts in sorted(recorded, key=likeness, reverse=True)[:_MOST_BASE_RUNS]:
            yield (run := self._load(facts))
            is_whole = run.complete and not run.has_left_out_calls
            if is_whole and (all(likeness(run)) or not cell.has_same_build(run)):
                return

    def _load(self, run: RunFacts) -> CellRun:
        """Return a run with its results. Each is loaded once."""
        if id(run) not in self._loaded:
            self._loaded[id(run)] = run.load()
        return self._loaded[id(run)]

    @property
    def _has_own_reports_as_base(self) -> bool:
        """Return whether the base's reports are this run's own."""
        mine, theirs = self.cell.headers, self.stored.headers if self.stored else []
        return any(a.started == b.started for a in mine for b in theirs)

    @functools.cached_property
    def reference(self) -> CellRun | None:
        """Return the run to show differences against, which need not be evidence."""
        runs: list[RunFacts] = [*self.base_runs_on_this_build, *self.base_runs]
        runs = runs or self.history
        whole = (run for run in runs if self.cell.has_same_selection(run) or not run.is_narrowed)
        return self._load(next(whole, runs[0])) if runs else None

    @property
    def failing_on_base(self) -> int | None:
        """Count the base's failures, if it ran the same tests on this build and processor."""
        cell = self.cell
        for run in self.base_runs_on_this_build if cell.complete and cell.whole else ():
            if run.complete and cell.has_same_selection(run) and cell.has_same_processor(run):
                return sum(result.status == "failed" for result in run.results.values())
        return None

    @property
    def error(self) -> Problem | None:
        """Return why the base could not answer, if it was asked."""
        errors = (header.base.error for header in self.cell.headers if header.base)
        return next(filter(None, errors), None)

    @functools.cached_property
    def policy(self) -> Policy | None:
        """Return the rules in the base's matrix and known failures, if they are known."""
        asked = (header.base.policy for header in self.cell.headers if header.base)
        stored = (run.policy for run in self.base_runs if run.header)
        return next(filter(None, asked), None) or next(stored, None)

    @functools.cached_property
    def base_tests(self) -> frozenset[str] | None:
        """Return every test that the base has, if it was asked."""
        answers = (header.base for header in self.cell.headers if header.base)
        return next((frozenset(a.collected) for a in answers if a.collected is not None), None)

    @functools.cached_property
    def answers(self) -> dict[str, Result]:
        """Return the results of asking the base, under the change's names."""
        return {test: self.renamed(result) for test, result in self._raw_answers.items()}

    @functools.cached_property
    def _raw_answers(self) -> dict[str, Result]:
        return {t: r for report in self.cell.reports for t, r in report.base_results.items()}

    @functools.cached_property
    def last_run(self) -> CellRun | None:
        """Return, on trunk, the newest whole run of the same tests, on any build."""
        alike = filter(self.cell.has_same_selection, self.history if self.trunk else ())
        return next((self._load(run) for run in alike if run.totals.has_all_results), None)

    @property
    def standing(self) -> Standing:
        """Return trunk's state before the losses that its last run already had."""
        return self.last_run.headers[0].standing if self.last_run else Standing()

    @functools.cached_property
    def renames(self) -> dict[str, str]:
        """Return the new name of each subject that had another on the base."""
        run, asked = self.last_run or self.reference, [h.base for h in self.cell.headers if h.base]
        watched = {
            name for each in [*asked, *(run.headers if run else ())] for name in each.watched
        }
        base = renames.CommitFacts({**(run.results if run else {}), **self._raw_answers}, watched)
        head = renames.CommitFacts(self.cell.results, self.cell.definitions)
        return renames.find_renames(base, head)

    @property
    def all_renames(self) -> dict[str, str]:
        """Return `renames`, and the renames that trunk has seen before."""
        earlier = {old: self.renames.get(new, new) for old, new in self.standing.renames.items()}
        return earlier | self.renames

    @functools.cached_property
    def rename(self) -> Rename:
        """Return a function that puts the subjects' present names into a text."""
        return make_renamer(self.all_renames)

    def renamed(self, value: T) -> T:
        """Return a copy of one of the base's records, with the change's names."""
        return renames.apply_renames(self.rename, value) if self.renames else value

    @functools.cached_property
    def was_asked_by_subject(self) -> bool:
        """Return whether the run itself had a base to ask about its subjects."""
        return self.cell.has_subjects and any(header.base for header in self.cell.headers)

    @functools.cached_property
    def base_runs_on_this_build(self) -> list[CellRun]:
        return [run for run in self.base_runs if self.cell.has_same_build(run)]

    @functools.cached_property
    def _has_complete_base(self) -> bool:
        return any(
            run.complete and self._has_every_test(run) for run in self.base_runs_on_this_build
        )

    @property
    def repeats_last_commit(self) -> bool:
        """Return whether this is trunk, and only its build can be new since its last run."""
        return self.trunk and self.base_commit is not None and self.base_commit == self.cell.commit

    def on_base(self, test: str) -> Result | None:
        """Return the base's result on this build, or ABSENT, or None if nobody knows."""
        result = self.answers.get(test)
        if result and result.status != "not_run":
            return result
        records = [run for run in self.base_runs_on_this_build if test in run.results]
        for run in records:
            if run.results[test].status not in ("not_run", "left_out") and self._is_evidence_for(
                run, test
            ):
                return self.renamed(run.results[test])
        if self.base_tests is not None:
            return None if test in self.base_tests else ABSENT
        return ABSENT if self._has_complete_base and not records else None

    def _is_evidence_for(self, run: CellRun, test: str) -> bool:
        """Return whether a run's result is evidence. A wrong result must say in which calls."""
        says_less = run.lacks(Measurement.CALLS) and not self.cell.lacks(Measurement.CALLS)
        is_wrong = any(cause.mismatch for cause in causes_of(run.results[test]))
        return self.cell.has_same_processor(run, test) and not (says_less and is_wrong)

    def find_test_with_same_faults(self, test: str, causes: list[Cause]) -> str | None:
        """Return a test of the base that shows these faults, if their subjects have all there."""
        own = faults_of(self.cell.results[test], causes)
        watched = self.cell.definitions if self.cell.has_subjects else ()
        if not all(fault.cause.subject in watched and not fault.cause.generic for fault in own):
            return None
        tests = [next(self._tests_showing(fault), None) for fault in own]
        return tests[0] if tests and all(tests) else None

    def _tests_showing(self, fault: Fault) -> Iterator[str]:
        """Yield the base's tests that have this fault in the same call, and no less."""
        for test, other in self._base_faults.get(fault.key, ()):
            if is_same_call_in_another_test(fault, other) and is_no_worse(fault, other):
                yield test

    @functools.cached_property
    def _base_faults(self) -> dict[object, list[tuple[str, Fault]]]:
        """Return the base's faults by their keys, each with its test."""
        runs = (
            r
            for r in self.base_runs_on_this_build
            if r.has_subjects and self.cell.has_same_processor(r)
        )
        found: dict[object, list[tuple[str, Fault]]] = defaultdict(list)
        for results in (self._raw_answers, *(run.results for run in runs)):
            for test, result in results.items():
                for fault in faults_of(self.renamed(result)) if result.failures else ():
                    found[fault.key].append((test, fault))
        return found

    def is_added(self, test: str) -> bool | None:
        """Return whether the change brings a test, or None if unknown. Any build can tell."""
        if self.base_tests is not None:
            return test not in self.base_tests
        if test in self.answers or any(test in run.results for run in self.base_runs):
            return False
        return any(run.complete and self._has_every_test(run) for run in self.base_runs) or None

    def _has_every_test(self, run: CellRun) -> bool:
        """Return whether a test that a run lacks does not exist at its commit.

        A scheduled run selects more than a push.
        """
        header = self.cell.header
        is_scheduled = header and header.event == "schedule"
        return self.cell.has_same_selection(run) or not (is_scheduled or run.is_narrowed)

    def why_no_base(self, test: str | None = None) -> str:
        """Say why the base has no answer about a test or, without one, about the subjects."""
        if self.error:
            return f"the base could not be tested: {self.error.message}"
        if self.was_asked_by_subject and not test:
            return "its tests were not run"
        if self._has_own_reports_as_base:
            return "its reports are this run's own"
        for run in self.base_runs_on_this_build:
            if not self.cell.has_same_processor(run, test):
                return f"the base ran with other processor features; {_USE_AGAINST}"
            if test and test in run.results and not self._is_evidence_for(run, test):
                return f"the base's report does not say which calls were wrong; {_USE_AGAINST}"
            if self.cell.has_subjects and not (test or run.has_subjects):
                return f"the base's report is of an earlier compileci; {_USE_AGAINST}"
        if self.base_runs_on_this_build:
            what = "this test" if test else "some tests"
            return f"the base has no result for {what}"
        if self.base_runs:
            return f"the base ran on another build ({self.base_runs[0].build}); {_USE_AGAINST}"
        return f"there is no result of a base to compare with; {_USE_AGAINST}"
