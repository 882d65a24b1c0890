"""Find what subjects have lost against the baseline, and the tests that show it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import starmap

from compileci.causes.cause import Cause, cause_of_graph_break, cause_of_growth, cause_of_more_work
from compileci.common.console import count
from compileci.results.header import Policy
from compileci.results.outcomes import Result
from compileci.triage.baseline import Baseline
from compileci.triage.evidence import Evidence
from compileci.triage.subjects import NOT_ON_THE_BASE, Regression


@dataclass(frozen=True)
class Regressions:
    """Finds the new graph breaks, recompiles, losses and rises in work that a policy blocks."""

    evidence: Evidence
    baseline: Baseline
    policy: Policy

    def by_test(self) -> dict[str, list[Regression]]:
        """Return the regressions that each test shows, preferring tests that pass."""
        results, found = self.evidence.cell.results, defaultdict(list)
        changes = [*self.baseline.subjects.losses()] if self.baseline.subjects else []
        changes += self._new_breaks() if self.policy.graph_breaks == "block" else []
        if self.policy.recompiles == "block":
            recompiles = self._new_recompiles()
            changes += (c for c in recompiles if not all(map(self._gets_further, c.tests)))
        if self.policy.compile_work == "block":
            changes += (
                Regression(
                    cause_of_more_work(rise.subject), [rise.test], f"against the base: {rise}"
                )
                for rise in self.baseline.rises
            )
        for change in changes:
            passing = [test for test in change.tests if results[test].status == "passed"]
            for test in passing or change.tests:
                found[test].append(change)
        return found

    def _new_breaks(self) -> Iterator[Regression]:
        """Yield the new graph breaks by subject or, if that is not possible, test by test."""
        evidence = self.evidence
        if self.baseline.subjects:
            changes = self.baseline.subjects.new_breaks()
            yield from (c for c in changes if not all(map(self._gets_further, c.tests)))
        elif not evidence.was_asked_by_subject:
            for test, result in evidence.cell.results.items():
                if result.graphs and result.graphs.breaks and result.status == "passed":
                    breaks = new_breaks(result, self.baseline.result_for_graph_breaks(test))
                    yield from (Regression(cause, [test], NOT_ON_THE_BASE) for cause in breaks)

    def _new_recompiles(self) -> Iterator[Regression]:
        """Yield the new recompiles of repeats, and then the growth that those do not explain."""
        repeats = list(self.baseline.subjects.new_recompiles()) if self.baseline.subjects else []
        yield from repeats
        explained = {(each.cause.subject, test) for each in repeats for test in each.tests}
        for grown in self.baseline.growth:
            evidence = f"the same calls needed {count(grown.before, 'graph')} on the base"
            evidence += f", and now need {grown.after}"
            for test, call in grown.calls.items():
                if (grown.subject, test) not in explained:
                    yield Regression(cause_of_growth(call), [test], evidence)

    def _gets_further(self, test: str) -> bool:
        """Return whether the change has mended a test, which may now reach an old break."""
        last = self.evidence.last_run
        before = last.results.get(test) if last else self.evidence.on_base(test)
        now = self.evidence.cell.results[test]
        return bool(before and before.status == "failed" and now.status == "passed")


def new_breaks(result: Result, before: Result | None) -> list[Cause]:
    """Return the breaks that a test has beyond an earlier pass, where subjects are unknown."""
    if not (before and before.graphs and result.graphs) or before.status != "passed":
        return []
    now, then = (
        Counter(
            starmap(cause_of_graph_break, {(each.reason, each.place) for each in graphs.breaks})
        )
        for graphs in (result.graphs, before.graphs)
    )
    return [replace(cause, subject=result.graphs.function) for cause in now - then]
