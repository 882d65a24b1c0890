"""The verdict on each test of a cell. A failure is excused by evidence only."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from compileci.causes.cause import Cause, causes_of, joined
from compileci.causes.known import KnownFailure, unexcused
from compileci.results.outcomes import Result
from compileci.triage.evidence import ABSENT, Evidence, fails_with, new_breaks
from compileci.triage.model import Finding, Verdict


@dataclass(frozen=True)
class CellJudge:
    """Applies the table of docs/verdicts.md, where the first row that fits wins."""

    evidence: Evidence
    known: list[KnownFailure]
    blocking: bool
    breaks_block: bool

    def findings(self) -> Iterator[Finding]:
        """One for every test that did not simply pass."""
        evidence = self.evidence
        before = evidence.reference.results if evidence.reference else {}
        for test, result in evidence.cell.results.items():
            if result.status == "failed":
                yield self._failure(test, result, list(causes_of(result)))
            elif result.status == "not_run":
                yield self._not_run(test)
            elif (
                result.graphs
                and self.breaks_block
                and result.status == "passed"
                and (breaks := new_breaks(result, evidence.on_base(test)))
            ):
                yield self._new_break(test, breaks)
            elif (then := evidence.answers.get(test) or before.get(test)) and (
                then.status != result.status and (news := self._news(test, result, then))
            ):
                yield news
        yield from self._gone()

    def _finding(
        self, test: str, verdict: Verdict, causes: list[Cause], why: str, link: str | None = None
    ) -> Finding:
        cause, excerpt = (joined(causes), causes[0].excerpt) if causes else (None, "")
        cell = self.evidence.cell
        eager = test in cell.results and cell.results[test].fails_eagerly
        return Finding(cell.name, test, verdict, cause, why, excerpt, link, eager)

    def _not_run(self, test: str) -> Finding:
        verdict = Verdict.NOT_RUN if self.blocking else Verdict.UNSTABLE
        return self._finding(test, verdict, [], "no result arrived")

    def _excused_in_advance(self, test: str, causes: list[Cause]) -> Finding | None:
        if not self.blocking:
            return self._finding(
                test, Verdict.UNSTABLE, causes, "the matrix lists the cell as unstable"
            )
        if unexcused(self.known, test, causes):
            return None
        entry = next(entry for entry in self.known if entry.excuses(test, causes[0]))
        return self._finding(test, Verdict.KNOWN, causes, entry.reason, entry.link)

    def _new_break(self, test: str, breaks: list[Cause]) -> Finding:
        return self._excused_in_advance(test, breaks) or self._finding(
            test,
            Verdict.NEW,
            unexcused(self.known, test, breaks),
            "the base does not have this graph break on the same build",
        )

    def _failure(self, test: str, result: Result, causes: list[Cause]) -> Finding:
        if finding := self._excused_in_advance(test, causes):
            return finding
        causes = unexcused(self.known, test, causes)
        if why := self._flaky(test, result, causes):
            return self._finding(test, Verdict.FLAKY, causes, why)
        verdict, why = self._against_base(test, causes)
        if result.passed_on_retry and not result.passed_first:
            why += "; passing on a retry does not excuse it"
        if any(entry.names(test) for entry in self.known):
            why += "; its known-failure entry is for another cause"
        finding = self._finding(test, verdict, causes, why + self.evidence.seen(test, causes))
        good = self.evidence.last_good_build(test, causes) if verdict == Verdict.UPSTREAM else None
        return replace(finding, last_good=good.build.torch) if good and good.build else finding

    def _flaky(self, test: str, result: Result, causes: list[Cause]) -> str | None:
        if any(cause.mismatch or (cause.death and cause.generic) for cause in causes):
            return None
        if self.evidence.is_added(test) and not self.evidence.trunk:
            return None
        if result.passed_first:
            return "it passed at first, with the same code and build"
        if result.passed_on_retry:
            return "it passed on a retry, with the same code and build"
        return self.evidence.flaked_on_trunk(test, causes) if result.attempts == 1 else None

    def _against_base(self, test: str, causes: list[Cause]) -> tuple[Verdict, str]:
        evidence = self.evidence
        base = evidence.on_base(test)
        if base is None and evidence.is_own_base:
            base = evidence.cell.results[test]
        if base is None:
            return Verdict.UNCLASSIFIED, evidence.why_no_base()
        if base is ABSENT:
            return Verdict.NEW, "the base does not have this test"
        if base.status == "skipped":
            return Verdict.NEW, "the base skips this test"
        if base.status == "passed" or (
            base.passed_on_retry and not any(c.mismatch for c in causes)
        ):
            return Verdict.NEW, "it passes on the base with the same build"
        if any(cause.generic for cause in causes):
            return Verdict.NEW, "the base fails too, but this cause is too vague to be matched"
        if not fails_with(base, causes):
            return Verdict.NEW, f"the base fails with another cause: {joined(causes_of(base))}"
        why = "the base fails with the same cause on the same build"
        if (good := evidence.last_good_build(test, causes)) and good.build:
            return Verdict.UPSTREAM, f"{why}, and trunk passed with {good.build}"
        return Verdict.BROKEN_TRUNK, why

    def _news(self, test: str, result: Result, before: Result) -> Finding | None:
        if result.status == "skipped" and before.status != "not_run":
            return self._finding(test, Verdict.NEWLY_SKIPPED, [], "the base runs it")
        if before.status != "failed" or before.passed_on_retry:
            return None
        same = self.evidence.on_base(test) is before
        why = "it fails on the base" if same else "it failed on trunk with another build or commit"
        return self._finding(test, Verdict.FIXED, list(causes_of(before)), why)

    def _gone(self) -> Iterator[Finding]:
        """Tests that the base has and this run does not."""
        evidence, cell = self.evidence, self.evidence.cell
        if not cell.reports or (cell.header and not cell.header.plan):
            return
        had = evidence.base_tests
        if had is None and evidence.reference and cell.same_selection(evidence.reference):
            had = frozenset(evidence.reference.results)
        have = cell.results.keys()
        planned = (
            {test for shard in cell.header.planned for test in shard} if cell.header else set()
        )
        skipped = [path for report in cell.reports for path in report.skipped_files]
        broken = [path for report in cell.reports for path in report.broken_files]
        cut_short = not cell.header and not cell.complete
        for test in sorted((had or set()) - have - planned):
            if _is_under(test, skipped):
                yield self._finding(test, Verdict.NEWLY_SKIPPED, [], "its whole file is skipped")
            elif cut_short or _is_under(test, broken):
                yield self._not_run(test)
            else:
                yield self._finding(test, Verdict.REMOVED, [], "the base has it")


def _is_under(test: str, collectors: list[str]) -> bool:
    return any(not path or test.startswith((f"{path}::", f"{path}/")) for path in collectors)
