"""Give each test of a cell its verdict. Only evidence excuses a failure."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from compileci.causes.cause import (
    Cause,
    cause_of_lost_coverage,
    causes_of,
    every_cause_of,
    is_never_flaky,
    join_causes,
    locate_cause,
)
from compileci.causes.identity import fails_with
from compileci.causes.known import (
    KnownIndex,
    added_entries,
    chargeable_causes,
    parse_recorded,
    unexcused_causes,
    unexpected_causes,
)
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
from compileci.triage.subjects import Regression

_OVERRIDDEN = "a known-failure entry that the base has too excuses nothing that the base gets right"


@dataclass(frozen=True)
class CellJudge:
    """Applies the table of docs/reference/verdicts.md, where the first row that fits wins."""

    evidence: Evidence
    known: KnownIndex
    #: The base's policy, or the run's own if there is no base.
    policy: Policy
    #: Whether a base was named, even one that has given no answer.
    has_base: bool
    #: Filled by `findings`: the tests with uncompared calls, which the base may have compared.
    unanswered: list[str] = field(default_factory=list)

    @classmethod
    def with_recorded_entries(
        cls, evidence: Evidence, policy: Policy, *, has_base: bool
    ) -> CellJudge:
        """Return a judge with the known failures that the cell's reports carry."""
        cell = evidence.cell
        torch = cell.build.torch if cell.build else None
        known = [
            e for e in parse_recorded(cell.policy.known_failures) if e.applies(cell.name, torch)
        ]
        return cls(evidence, KnownIndex(known), policy, has_base)

    @functools.cached_property
    def baseline(self) -> Baseline:
        return Baseline(self.evidence)

    @functools.cached_property
    def _track_record(self) -> on_trunk.TrackRecord:
        """Return the past of the failed tests that no known failure excuses."""
        results = self.evidence.cell.results.items()
        failed = [
            test
            for test, result in results
            if result.status == "failed"
            if unexpected_causes(self._entries, self.policy, test, result)
        ]
        return on_trunk.TrackRecord(self.evidence, failed)

    def findings(self) -> Iterator[Finding]:
        """Yield a finding for every test that did not simply pass."""
        evidence = self.evidence
        before = evidence.reference.results if evidence.reference else {}
        regressions = Regressions(evidence, self.baseline, self.policy).by_test()
        for test, result in evidence.cell.results.items():
            failure = self._judge_failure(test, result) if result.status == "failed" else None
            if failure:
                yield failure
            elif result.status == "not_run":
                yield self._not_run_finding(test)
            elif (then := evidence.answers.get(test) or before.get(test)) and (
                then.status != result.status
                and (news := self._judge_status_change(test, result, then))
            ):
                yield news
            lost = self._lost_calls(test, result, self._why_it_stopped(test, result, failure))
            if shown := [*regressions.get(test, ()), *lost]:
                yield self._judge_regressions(test, shown)
        yield from self._judge_missing_tests()

    def _make_finding(
        self, test: str, verdict: Verdict, causes: list[Cause], why: str, link: str | None = None
    ) -> Finding:
        cell = self.evidence.cell
        causes = [locate_cause(cause, cell) for cause in causes]
        cause, excerpt = (join_causes(causes), causes[0].excerpt) if causes else (None, "")
        header = cell.header_of(test) if verdict == Verdict.NEW else None
        base = self.evidence.on_base(test) if header else None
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
            changed_lines=header.changed_lines.get(test, {}) if header else {},
            is_run_by_the_base=not (base and (base is ABSENT or base.status == "skipped")),
        )

    @functools.cached_property
    def _seconds(self) -> dict[str, float]:
        """Return, by test, the time of all the tests that must run with it."""
        cell = self.evidence.cell
        whole = set(cell.header.families if cell.header else ())
        if not whole:
            return {test: result.seconds for test, result in cell.results.items()}
        units = {t: unit_in_a_report(t, whole, cell.groups) for t in cell.results}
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
        is_accepted = failure and not unexcused_causes(self._entries, test, every_cause_of(result))
        if failure is None or is_accepted or result.passed_on_retry:
            return None
        if failure.verdict in (Verdict.EAGER_FAILURE, Verdict.KNOWN):
            return losses.FAILS_EAGERLY
        return losses.STOPS_EARLY if failure.verdict == Verdict.FLAKY else None

    def _lost_calls(
        self, test: str, result: Result, why_it_stopped: str | None
    ) -> Iterator[Regression]:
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
        for name, why in losses.find_losses(before or {}, ledger_of(result), why_it_stopped):
            if not (subjects and subjects.has_lost(name)):
                evidence = f"{where} calls of it in this test that are not compared now"
                yield Regression(cause_of_lost_coverage(name, why, "", ""), [test], evidence)

    def _not_run_finding(self, test: str) -> Finding:
        verdict = Verdict.NOT_RUN if self.policy.blocking else Verdict.UNSTABLE
        return self._make_finding(test, verdict, [], "no result arrived")

    @functools.cached_property
    def _entries(self) -> KnownIndex:
        """Return the known failures, each also for the new name of a renamed subject."""
        if not self.evidence.all_renames:
            return self.known
        return KnownIndex(
            [*self.known, *(e.with_renames(self.evidence.rename) for e in self.known)]
        )

    @functools.cached_property
    def _binding_entries(self) -> KnownIndex:
        """Return the entries that hold even if the base does better: new and flaky ones."""
        if self.baseline.known_before is None:
            return self._entries
        new = added_entries(
            parse_recorded(self.evidence.cell.policy.known_failures),
            parse_recorded(self.baseline.known_before),
        )
        added = {entry.model_dump_json() for entry in new}
        return KnownIndex(e for e in self.known if e.flaky or e.model_dump_json() in added)

    def _unstable_finding(self, test: str, causes: list[Cause]) -> Finding:
        why = "the matrix lists the cell as unstable"
        return self._make_finding(test, Verdict.UNSTABLE, list(dict.fromkeys(causes)), why)

    def _known_finding(self, test: str, causes: list[Cause]) -> Finding:
        entry = next(entry for entry in self._entries.naming(test) if entry.fits(test, causes[0]))
        why = entry.reason
        if not any(entry is own or entry == own for own in self.known.naming(test)):
            why += " Its entry has a function's old name, and `compileci accept` updates it."
        return self._make_finding(test, Verdict.KNOWN, list(dict.fromkeys(causes)), why, entry.link)

    def _judge_regressions(self, test: str, shown: list[Regression]) -> Finding:
        """Judge the regressions that a test shows.

        The base does better at each, so an entry that the base has too is no excuse.
        """
        causes = [change.cause for change in shown]
        if not self.policy.blocking:
            finding = self._unstable_finding(test, causes)
        elif left := unexcused_causes(self._binding_entries, test, causes):
            causes = [cause for cause in causes if cause in left]
            reasons = [*dict.fromkeys(each.evidence for each in shown if each.cause in left)]
            reasons += [] if unexcused_causes(self._entries, test, left) else [_OVERRIDDEN]
            finding = self._make_finding(test, Verdict.NEW, causes, "; ".join(reasons))
        else:
            finding = self._known_finding(test, causes)
        return replace(finding, eager=False, is_of_a_subject=True)

    def _overriding_finding(self, test: str, result: Result, causes: list[Cause]) -> Finding | None:
        """Return a new failure if the base does better at something that an old entry excuses."""
        base = self.evidence.on_base(test) if self.has_base else None
        if base is None or result.passed_on_retry or result.is_order_dependent:
            return None
        unknown = unexcused_causes(self._entries, test, causes)
        old = [c for c in unexcused_causes(self._binding_entries, test, causes) if c not in unknown]
        if not (old and (why := why_base_does_better(result, old, base))):
            return None
        finding = self._make_finding(test, Verdict.NEW, [*unknown, *old], f"{why}; {_OVERRIDDEN}")
        return replace(finding, overrides_an_entry=True)

    def _eager_finding(self, test: str, causes: list[Cause]) -> Finding:
        why = "the suite has `eager_failures: report`"
        return replace(self._make_finding(test, Verdict.EAGER_FAILURE, causes, why), eager=True)

    def _judge_failure(self, test: str, result: Result) -> Finding:
        """Judge a failed test by the first row of the table that fits."""
        every = chargeable_causes(self.policy, test, result)
        if not every:
            return self._eager_finding(test, list(causes_of(result)))
        if not self.policy.blocking:
            return self._unstable_finding(test, every)
        if finding := self._overriding_finding(test, result, every):
            return finding
        if not (causes := unexcused_causes(self._entries, test, every)):
            return self._known_finding(test, every)
        if why := self._why_flaky(test, result, causes):
            return self._make_finding(test, Verdict.FLAKY, causes, why)
        verdict, why = self._judge_against_base(test, causes)
        if result.passed_on_retry and not result.passed_first:
            why += "; passing on a retry does not excuse it"
        why += self._order_remark(test, result) + self._entry_remark(test, causes)
        finding = self._make_finding(
            test, verdict, causes, why + self._track_record.describe_sightings(test, causes)
        )
        base = self.evidence.on_base(test)
        if verdict == Verdict.NEW and len(causes) > 1 and base and base.failures:
            old = [each for each in causes if not self._why_not_on_base(test, [each], base)]
            finding = replace(finding, old_causes=tuple(old if len(old) < len(causes) else ()))
        good = (
            self._track_record.last_good_build(test, causes)
            if verdict == Verdict.UPSTREAM
            else None
        )
        return replace(finding, last_good=good.build.torch) if good and good.build else finding

    def _order_remark(self, test: str, result: Result) -> str:
        if not result.is_order_dependent:
            return ""
        others = len(ran_before(test, self.evidence.cell.results)) - 1
        after = result.after + (f" and {count(others, 'earlier test')}" if others > 0 else "")
        if result.replays:
            return f"; it is order-dependent: it passes alone, and fails after {after}"
        return (
            f"; it may be order-dependent: it passes alone, and was not tried again after {after}"
        )

    def _entry_remark(self, test: str, causes: list[Cause]) -> str:
        entries = self.known.naming(test)
        rename = self.evidence.rename
        if any(entry.fits(test, cause) for entry in entries for cause in causes):
            return "; it is not what its known-failure entry has accepted, or is worse"
        outdated = (
            entry.find_outdated_cause(test, cause, rename) for entry in entries for cause in causes
        )
        if old := next(filter(None, outdated), None):
            return (
                f"; its known-failure entry is outdated, and `compileci accept` updates it: {old}"
            )
        return "; its known-failure entry is for another cause" if entries else ""

    def _why_flaky(self, test: str, result: Result, causes: list[Cause]) -> str | None:
        """Return the evidence that a failure is flaky, or None."""
        if is_never_flaky(causes):
            return None
        if result.is_order_dependent or self._may_be_added(test):
            return None
        if result.passed_first:
            return "it passed at first, with the same code and build"
        if result.passed_on_retry:
            return "it passed on a retry, with the same code and build"
        return self._track_record.describe_flakes(test, causes) if result.attempts == 1 else None

    def _may_be_added(self, test: str) -> bool:
        is_added = self.evidence.is_added(test)
        if is_added is None:
            return self.has_base
        return is_added and not self.evidence.trunk

    def _judge_against_base(self, test: str, causes: list[Cause]) -> tuple[Verdict, str]:
        """Return the verdict and the evidence for a failure that only the base could excuse."""
        evidence = self.evidence
        base = evidence.on_base(test)
        if base is None and evidence.repeats_last_commit:
            base = evidence.cell.results[test]
        if base is None:
            return Verdict.UNCLASSIFIED, evidence.why_no_base(test)
        if base is ABSENT and (other := evidence.find_test_with_same_faults(test, causes)):
            why = f"the base has the same fault on this build, in {other}"
            if not unexcused_causes(self.known, other, causes):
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
        if why_not := self._why_not_on_base(test, causes, base):
            return Verdict.NEW, why_not
        theirs = [cause for cause in every_cause_of(base) if cause in causes]
        if theirs and not unexcused_causes(self._entries, test, theirs):
            return Verdict.NEW, "the base is still within what was accepted"
        why = "the base fails with the same cause on the same build"
        if not fails_with(base, causes):
            why = (
                f"the base has the same fault on the same build, as {join_causes(causes_of(base))}"
            )
        if (good := self._track_record.last_good_build(test, causes)) and good.build:
            return Verdict.UPSTREAM, f"{why}, and trunk passed with {good.build}"
        return Verdict.BROKEN_TRUNK, why

    def _why_not_on_base(self, test: str, causes: list[Cause], base: Result) -> str | None:
        if any(cause.generic for cause in causes):
            return "the base fails too, but this cause is too vague to be matched"
        cell = self.evidence.cell
        # Without its calls, only the very same cause shows that a fault is the same.
        if cell.lacks(Measurement.CALLS) and not fails_with(base, causes):
            return f"the base fails with another cause: {join_causes(causes_of(base))}"
        return why_new(cell.results[test], causes, base)

    def _judge_status_change(self, test: str, result: Result, before: Result) -> Finding | None:
        """Return a finding if a test is newly skipped or has been fixed."""
        if result.status == "skipped" and before.status != "not_run":
            return self._make_finding(test, Verdict.NEWLY_SKIPPED, [], "the base runs it")
        if before.status != "failed" or before.passed_on_retry or result.status == "left_out":
            return None
        same = self.evidence.on_base(test) is not None
        why = "it fails on the base" if same else "it failed on trunk with another build or commit"
        causes = [replace(cause, frames=()) for cause in causes_of(before)]  # of other code
        return self._make_finding(test, Verdict.FIXED, causes, why)

    def _judge_missing_tests(self) -> Iterator[Finding]:
        """Yield a finding for each test that the base has and this run does not."""
        evidence, cell = self.evidence, self.evidence.cell
        if not cell.reports or (cell.header and not cell.header.plan):
            return
        had = evidence.base_tests
        if had is None and evidence.reference and cell.has_same_selection(evidence.reference):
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
                yield self._make_finding(
                    test, Verdict.NEWLY_SKIPPED, [], "its whole file is skipped"
                )
                result = Result("skipped")
                if lost := [
                    *self._lost_calls(test, result, self._why_it_stopped(test, result, None))
                ]:
                    yield self._judge_regressions(test, lost)
            elif cut_short or is_under(test, broken):
                yield self._not_run_finding(test)
            else:
                yield self._make_finding(test, Verdict.REMOVED, [], "the base has it")
