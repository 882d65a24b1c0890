"""The verdict on each test of a cell. A failure is excused by evidence only."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from compileci.causes.cause import (
    Cause,
    causes_of,
    every_cause_of,
    is_never_flaky,
    joined,
    located,
    of_lost_coverage,
)
from compileci.causes.identity import fails_with
from compileci.causes.known import KnownFailure, added, due, recorded, unexcused
from compileci.common.console import count
from compileci.protocol.groups import is_under, unit_in_a_report
from compileci.results.header import Measurement, Policy
from compileci.results.outcomes import Result, ran_before
from compileci.results.subjects import has_blind_spots, ledger_of
from compileci.triage import losses, on_trunk
from compileci.triage.against_base import why_base_does_better, why_new
from compileci.triage.baseline import Baseline
from compileci.triage.evidence import ABSENT, Evidence
from compileci.triage.model import Finding, Verdict
from compileci.triage.regressions import Regressions
from compileci.triage.subjects import Change

_OVERRIDDEN = "a known-failure entry that the base has too excuses nothing that the base gets right"


@dataclass(frozen=True)
class CellJudge:
    """Applies the table of docs/verdicts.md, where the first row that fits wins."""

    evidence: Evidence
    known: list[KnownFailure]
    #: The base's, if there is one.
    policy: Policy
    #: Whether a base was named, even one that has given no answer.
    has_base: bool
    #: Filled by `findings`: the tests with uncompared calls, which the base may have compared.
    unanswered: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, evidence: Evidence, policy: Policy, *, has_base: bool) -> CellJudge:
        """Make one with the known failures that the cell's reports carry."""
        cell = evidence.cell
        torch = cell.build.torch if cell.build else None
        known = [e for e in recorded(cell.policy.known_failures) if e.applies(cell.name, torch)]
        return cls(evidence, known, policy, has_base)

    @functools.cached_property
    def baseline(self) -> Baseline:
        return Baseline(self.evidence)

    def findings(self) -> Iterator[Finding]:
        """One for every test that did not simply pass."""
        evidence = self.evidence
        before = evidence.reference.results if evidence.reference else {}
        of_subjects = Regressions(evidence, self.baseline, self.policy).by_test()
        for test, result in evidence.cell.results.items():
            failure = self._failure(test, result) if result.status == "failed" else None
            if failure:
                yield failure
            elif result.status == "not_run":
                yield self._not_run(test)
            elif (then := evidence.answers.get(test) or before.get(test)) and (
                then.status != result.status and (news := self._news(test, result, then))
            ):
                yield news
            lost = self._losses(test, result, self._why_it_stopped(test, result, failure))
            if changes := [*of_subjects.get(test, ()), *lost]:
                yield self._of_a_subject(test, changes)
        yield from self._gone()

    def _finding(
        self, test: str, verdict: Verdict, causes: list[Cause], why: str, link: str | None = None
    ) -> Finding:
        cell = self.evidence.cell
        causes = [located(cause, cell) for cause in causes]
        cause, excerpt = (joined(causes), causes[0].excerpt) if causes else (None, "")
        return Finding(
            cell.name,
            test,
            verdict,
            cause,
            why,
            excerpt,
            link,
            eager=test in cell.results and cell.results[test].fails_eagerly,
            causes=tuple(causes),
            seconds=self._seconds.get(test, 0.0),
            carried_from=cell.results[test].carried_from if test in cell.results else "",
        )

    @functools.cached_property
    def _seconds(self) -> dict[str, float]:
        """By test, the time of all that must run with it."""
        cell = self.evidence.cell
        whole = set(cell.header.families if cell.header else ())
        if not whole:
            return {test: result.seconds for test, result in cell.results.items()}
        units = {t: unit_in_a_report(t, whole) for t in cell.results}
        totals: dict[str, float] = defaultdict(float)
        for test, unit in units.items():
            totals[unit] += cell.results[test].seconds
        return {test: totals[unit] for test, unit in units.items()}

    def _why_it_stopped(self, test: str, result: Result, failure: Finding | None) -> str | None:
        """Say why a test may have left calls unmade, unless that blocks or was asked for."""
        # On trunk, a later edit of the file does not ask for a loss that has already blocked.
        if (result.status == "skipped" or result.skips_a_subtest) and (
            self.baseline.is_unedited(test) or test in self.evidence.standing.ledgers
        ):
            return losses.SKIPPED
        if result.status == "skipped":
            return None
        if result.is_unwatched:
            return losses.UNWATCHED
        is_accepted = failure and not unexcused(self._entries, test, every_cause_of(result))
        if failure is None or is_accepted or result.passed_on_retry:
            return None
        if failure.verdict in (Verdict.EAGER_FAILURE, Verdict.KNOWN):
            return losses.FAILS_EAGERLY
        return losses.STOPS_EARLY if failure.verdict == Verdict.FLAKY else None

    def _losses(self, test: str, result: Result, why_it_stopped: str | None) -> Iterator[Change]:
        """Yield the subjects of which this test compared calls before, and does not now."""
        if not (why_it_stopped or has_blind_spots(result)):
            return
        before = self.baseline.ledger_before(test)
        if (
            before is None
            and result.status != "skipped"
            and self.evidence.is_added(test) is not True
        ):
            self.unanswered.append(test)
        where = "trunk compared" if self.evidence.trunk else "the base compares"
        subjects = self.baseline.subjects
        for name, why in losses.losses(before or {}, ledger_of(result), why_it_stopped):
            if not (subjects and subjects.has_lost(name)):
                evidence = f"{where} calls of it in this test that are not compared now"
                yield Change(of_lost_coverage(name, why, "", ""), [test], evidence)

    def _not_run(self, test: str) -> Finding:
        verdict = Verdict.NOT_RUN if self.policy.blocking else Verdict.UNSTABLE
        return self._finding(test, verdict, [], "no result arrived")

    @functools.cached_property
    def _entries(self) -> list[KnownFailure]:
        """The known failures, each also for the new name of a subject that has been renamed."""
        outdated = self.known if self.evidence.all_renames else []
        return [*self.known, *(entry.after_renames(self.evidence.rename) for entry in outdated)]

    @functools.cached_property
    def _binding_entries(self) -> list[KnownFailure]:
        """Those that hold even if the base does better: the change has brought them, say."""
        if self.baseline.known_before is None:
            return self._entries
        new = added(
            recorded(self.evidence.cell.policy.known_failures), recorded(self.baseline.known_before)
        )
        return [entry for entry in self.known if entry.flaky or entry in new]

    def _unstable(self, test: str, causes: list[Cause]) -> Finding:
        why = "the matrix lists the cell as unstable"
        return self._finding(test, Verdict.UNSTABLE, list(dict.fromkeys(causes)), why)

    def _known(self, test: str, causes: list[Cause]) -> Finding:
        entry = next(entry for entry in self._entries if entry.fits(test, causes[0]))
        why = entry.reason
        if entry not in self.known:
            why += " Its entry has a function's old name, and `compileci accept` updates it."
        return self._finding(test, Verdict.KNOWN, list(dict.fromkeys(causes)), why, entry.link)

    def _of_a_subject(self, test: str, changes: list[Change]) -> Finding:
        """Each is something that the base does better, so an entry that it has too is no excuse."""
        causes = [change.cause for change in changes]
        if not self.policy.blocking:
            finding = self._unstable(test, causes)
        elif left := unexcused(self._binding_entries, test, causes):
            causes = [cause for cause in causes if cause in left]
            reasons = [*dict.fromkeys(each.evidence for each in changes if each.cause in left)]
            reasons += [] if unexcused(self._entries, test, left) else [_OVERRIDDEN]
            finding = self._finding(test, Verdict.NEW, causes, "; ".join(reasons))
        else:
            finding = self._known(test, causes)
        return replace(finding, eager=False, is_of_a_subject=True)

    def _overridden(self, test: str, result: Result, causes: list[Cause]) -> Finding | None:
        """Return a new failure if the base does better at something that an old entry excuses."""
        base = self.evidence.on_base(test) if self.has_base else None
        if base is None or result.passed_on_retry or result.is_order_dependent:
            return None
        unknown = unexcused(self._entries, test, causes)
        old = [c for c in unexcused(self._binding_entries, test, causes) if c not in unknown]
        if not (old and (why := why_base_does_better(result, old, base))):
            return None
        finding = self._finding(test, Verdict.NEW, [*unknown, *old], f"{why}; {_OVERRIDDEN}")
        return replace(finding, overrides_an_entry=True)

    def _eager_failure(self, test: str, causes: list[Cause]) -> Finding:
        why = "the suite has `eager_failures: report`"
        return replace(self._finding(test, Verdict.EAGER_FAILURE, causes, why), eager=True)

    def _failure(self, test: str, result: Result) -> Finding:
        every = due(self.policy, test, result)
        if not every:
            return self._eager_failure(test, list(causes_of(result)))
        if not self.policy.blocking:
            return self._unstable(test, every)
        if finding := self._overridden(test, result, every):
            return finding
        if not (causes := unexcused(self._entries, test, every)):
            return self._known(test, every)
        if why := self._flaky(test, result, causes):
            return self._finding(test, Verdict.FLAKY, causes, why)
        verdict, why = self._against_base(test, causes)
        if result.passed_on_retry and not result.passed_first:
            why += "; passing on a retry does not excuse it"
        why += self._about_its_order(test, result) + self._about_its_entry(test, causes)
        finding = self._finding(
            test, verdict, causes, why + on_trunk.seen(self.evidence, test, causes)
        )
        good = (
            on_trunk.last_good_build(self.evidence, test, causes)
            if verdict == Verdict.UPSTREAM
            else None
        )
        return replace(finding, last_good=good.build.torch) if good and good.build else finding

    def _about_its_order(self, test: str, result: Result) -> str:
        if not result.is_order_dependent:
            return ""
        others = len(ran_before(test, self.evidence.cell.results)) - 1
        after = result.after + (f" and {count(others, 'earlier test')}" if others > 0 else "")
        if result.replays:
            return f"; it is order-dependent: it passes alone, and fails after {after}"
        return (
            f"; it may be order-dependent: it passes alone, and was not tried again after {after}"
        )

    def _about_its_entry(self, test: str, causes: list[Cause]) -> str:
        entries = [entry for entry in self.known if entry.names(test)]
        rename = self.evidence.rename
        if any(entry.fits(test, cause) for entry in entries for cause in causes):
            return "; it is not what its known-failure entry has accepted, or is worse"
        outdated = (entry.outdated_by(test, cause, rename) for entry in entries for cause in causes)
        if old := next(filter(None, outdated), None):
            return (
                f"; its known-failure entry is outdated, and `compileci accept` updates it: {old}"
            )
        return "; its known-failure entry is for another cause" if entries else ""

    def _flaky(self, test: str, result: Result, causes: list[Cause]) -> str | None:
        if is_never_flaky(causes):
            return None
        if result.is_order_dependent or self._may_be_added(test):
            return None
        if result.passed_first:
            return "it passed at first, with the same code and build"
        if result.passed_on_retry:
            return "it passed on a retry, with the same code and build"
        return (
            on_trunk.flaked_on_trunk(self.evidence, test, causes) if result.attempts == 1 else None
        )

    def _may_be_added(self, test: str) -> bool:
        is_added = self.evidence.is_added(test)
        if is_added is None:
            return self.has_base
        return is_added and not self.evidence.trunk

    def _against_base(self, test: str, causes: list[Cause]) -> tuple[Verdict, str]:
        evidence = self.evidence
        base = evidence.on_base(test)
        if base is None and evidence.is_own_base:
            base = evidence.cell.results[test]
        if base is None:
            return Verdict.UNCLASSIFIED, evidence.why_no_base(test)
        if base is ABSENT and (other := evidence.same_faults_on_base(test, causes)):
            why = f"the base has the same fault on this build, in {other}"
            if not unexcused(self.known, other, causes):
                why += "; trunk will be red until its known-failure entry names this test too"
            return Verdict.BROKEN_TRUNK, why
        if base is ABSENT:
            return Verdict.NEW, "the base does not have this test"
        if base.status == "skipped":
            return Verdict.NEW, "the base skips this test"
        if base.status == "passed" or (
            base.passed_on_retry and not any(c.mismatch for c in causes)
        ):
            return Verdict.NEW, "it passes on the base with the same build"
        if why_not := self._why_not_the_bases(test, causes, base):
            return Verdict.NEW, why_not
        theirs = [cause for cause in every_cause_of(base) if cause in causes]
        if theirs and not unexcused(self._entries, test, theirs):
            return Verdict.NEW, "the base is still within what was accepted"
        why = "the base fails with the same cause on the same build"
        if not fails_with(base, causes):
            why = f"the base has the same fault on the same build, as {joined(causes_of(base))}"
        if (good := on_trunk.last_good_build(evidence, test, causes)) and good.build:
            return Verdict.UPSTREAM, f"{why}, and trunk passed with {good.build}"
        return Verdict.BROKEN_TRUNK, why

    def _why_not_the_bases(self, test: str, causes: list[Cause], base: Result) -> str | None:
        if any(cause.generic for cause in causes):
            return "the base fails too, but this cause is too vague to be matched"
        cell = self.evidence.cell
        # Without its calls, only the very same cause shows that a fault is the same.
        if cell.lacks(Measurement.CALLS) and not fails_with(base, causes):
            return f"the base fails with another cause: {joined(causes_of(base))}"
        return why_new(cell.results[test], causes, base)

    def _news(self, test: str, result: Result, before: Result) -> Finding | None:
        if result.status == "skipped" and before.status != "not_run":
            return self._finding(test, Verdict.NEWLY_SKIPPED, [], "the base runs it")
        if before.status != "failed" or before.passed_on_retry:
            return None
        same = self.evidence.on_base(test) is not None
        why = "it fails on the base" if same else "it failed on trunk with another build or commit"
        causes = [replace(cause, frames=()) for cause in causes_of(before)]  # of other code
        return self._finding(test, Verdict.FIXED, causes, why)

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
            if is_under(test, skipped):
                yield self._finding(test, Verdict.NEWLY_SKIPPED, [], "its whole file is skipped")
                result = Result("skipped")
                if lost := [*self._losses(test, result, self._why_it_stopped(test, result, None))]:
                    yield self._of_a_subject(test, lost)
            elif cut_short or is_under(test, broken):
                yield self._not_run(test)
            else:
                yield self._finding(test, Verdict.REMOVED, [], "the base has it")
