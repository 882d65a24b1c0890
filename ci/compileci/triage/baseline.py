"""Find what the base, or trunk's last run, had of the things that a passing test can lose."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from compileci.protocol.counts import SubjectCounts
from compileci.results.compile_counts import CallInTest
from compileci.results.header import CompiledSubject
from compileci.results.outcomes import Result
from compileci.results.subjects import (
    compiled_subjects,
    ledger_of,
    merge_subject,
)
from compileci.triage import growth, work
from compileci.triage.evidence import Evidence
from compileci.triage.losses import Ledger
from compileci.triage.subjects import SubjectComparison


class Baseline:
    """The graph breaks, counts, ledgers and known failures that a cell is held to."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._cell = evidence.cell

    @functools.cached_property
    def subjects(self) -> SubjectComparison | None:
        """Return the comparison of subjects, or None unless all the base's tests are known."""
        found = self._compiled_before() if self._cell.has_subjects else None
        if found is None:
            return None
        return SubjectComparison(
            self._cell, {self._evidence.renames.get(n, n): each for n, each in found.items()}
        )

    def _compiled_before(self) -> dict[str, CompiledSubject] | None:
        """Return the subjects of trunk's last run, the base's answers or its stored run."""
        if (last := self._evidence.last_run) and last.has_subjects and last.build:
            torch = {"torch": last.build.torch}
            partial = {name for name, counts in last.reach.items() if counts.left_out}
            found = {
                n: each.model_copy(update=torch)
                for n, each in compiled_subjects(last.results).items()
                if n not in partial
            }
            return found | self._evidence.standing.subjects
        answers = [h.base for h in self._cell.headers if h.base and h.base.subjects is not None]
        shards = self._cell.headers[0].shards
        if len(answers) == shards or any(answer.is_recorded for answer in answers):
            return _merge_shards(answer.subjects or {} for answer in answers)
        records = (
            run
            for run in self._evidence.base_runs_on_this_build
            if self._cell.has_same_selection(run) and self._cell.has_same_processor(run)
            if not run.has_left_out_calls
        )
        record = next((run for run in records if run.has_subjects and run.has_all_results), None)
        return compiled_subjects(record.results) if record else None

    def ledger_before(self, test: str) -> Ledger | None:
        """Return a test's calls on the base or in trunk's last run, or None if nobody knows."""
        if held := self._evidence.standing.ledgers.get(test):
            return self._evidence.renamed(
                {name: SubjectCounts.from_stored(each) for name, each in held.items()}
            )
        if not self._evidence.last_run and (result := self._evidence.on_base(test)):
            return ledger_of(result)
        run = self._evidence.last_run or self._evidence.reference
        result = run.results.get(test) if run else None
        return (
            self._evidence.renamed(ledger_of(result))
            if result and result.status != "not_run"
            else None
        )

    def is_unedited(self, test: str) -> bool:
        """Return whether a test's file, helpers and settings are known to be as they were."""
        run, file = self._evidence.last_run or self._evidence.reference, test.partition("::")[0]
        asked = [] if self._evidence.last_run else [h.base for h in self._cell.headers if h.base]
        digests = (each.test_files.get(file) for each in [*asked, *(run.headers if run else ())])
        before = next(filter(None, digests), None)
        return any(
            before and header.test_files.get(file) == before for header in self._cell.headers
        )

    @functools.cached_property
    def known_before(self) -> list[dict[str, Any]] | None:
        """Return the known failures of the base, or of trunk before its losses, or None."""
        if self._evidence.standing.known_failures is not None:
            return self._evidence.standing.known_failures
        if self._evidence.last_run:  # an entry may have been waiting for this build
            is_comparable = self._cell.has_same_build(self._evidence.last_run)
            return self._evidence.last_run.policy.known_failures if is_comparable else None
        return self._evidence.policy.known_failures if self._evidence.policy else None

    @functools.cached_property
    def rises(self) -> list[work.Rise]:
        """Return the large rises in compile work, as far as the base's results are known."""
        return work.find_rises(self._cell.results, self._evidence.on_base)

    def calls_before(self, test: str) -> Sequence[CallInTest]:
        """Return a test's compiled calls on the base or in trunk's last run, as far as known."""
        evidence = self._evidence
        calls: Sequence[CallInTest] | None = evidence.standing.compiled_calls.get(test)
        if calls is None:
            last = evidence.last_run
            result = last.results.get(test) if last else evidence.on_base(test)
            calls = result.compiled_calls if result else ()
        return [c._replace(subject=evidence.renames.get(c.subject, c.subject)) for c in calls]

    @functools.cached_property
    def growth(self) -> list[growth.Growth]:
        """Return where the same calls need more graphs than before."""
        return list(growth.find_growth(self._cell.results, self.calls_before, self.is_unedited))

    def result_for_graph_breaks(self, test: str) -> Result | None:
        """Return the base's result to compare a test's graph breaks with.

        A run without subjects has no other check of its breaks, so any processor must do for it.
        """
        if (result := self._evidence.on_base(test)) or self._cell.has_subjects:
            return result
        return next(
            (
                run.results[test]
                for run in self._evidence.base_runs_on_this_build
                if test in run.results
            ),
            None,
        )


def _merge_shards(shares: Iterable[dict[str, CompiledSubject]]) -> dict[str, CompiledSubject]:
    parts = defaultdict(list)
    for share in shares:
        for name, part in share.items():
            parts[name].append(part)
    return {name: merge_subject(each) for name, each in parts.items()}
