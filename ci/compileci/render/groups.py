"""Group findings into the entries that a reader sees: one for each fault."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from compileci.causes.cause import join_causes
from compileci.causes.identity import listing_key
from compileci.triage.model import Finding, Verdict


@dataclass(frozen=True)
class FindingGroup:
    """One fault, in however many tests and cells."""

    #: The findings, the one that is quickest to run again first.
    findings: list[Finding]
    tests: list[str]
    cells: list[str]
    subjects: list[str]

    @property
    def first(self) -> Finding:
        """Return the finding whose test is quickest to run again."""
        return self.findings[0]

    @property
    def size(self) -> int:
        """Count the findings. A test that fails without compiling counts once for all cells."""
        return len(self.tests if self.first.eager else self.findings)

    @property
    def places(self) -> list[str]:
        """Return the known source lines, that of the quickest test first."""
        found = (cause.place for finding in self.findings for cause in finding.causes)
        return list(filter(None, dict.fromkeys(found)))

    @property
    def other_causes(self) -> list[str]:
        """Return the other causes with which the same fault shows in other tests."""
        return sorted({f.cause for f in self.findings if f.cause} - {self.first.cause})


def group_findings(findings: Iterable[Finding]) -> list[FindingGroup]:
    """Group findings of one verdict by their fault, the most widespread first."""
    found: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        for fault, part in _split_by_fault(finding):
            found[fault, finding.eager].append(part)
    return sorted(map(_make_group, found.values()), key=lambda g: (-g.size, g.first.cause or ""))


def _split_by_fault(finding: Finding) -> Iterator[tuple[object, Finding]]:
    """Yield a key and a finding for each fault, so that a test is listed under each subject."""
    if finding.verdict == Verdict.KNOWN or not any(cause.subject for cause in finding.causes):
        yield finding.cause, finding  # a known failure's reason belongs to its very cause
        return
    for cause in filter(lambda cause: cause.subject, finding.causes):
        part = replace(finding, cause=cause.text, excerpt=cause.excerpt, causes=(cause,))
        yield listing_key(cause), part
    if rest := tuple(cause for cause in finding.causes if not cause.subject):
        text = join_causes(rest)
        yield text, replace(finding, cause=text, excerpt=rest[0].excerpt, causes=rest)


def _make_group(findings: list[Finding]) -> FindingGroup:
    ranked = sorted(findings, key=lambda finding: (finding.seconds, finding.cell, finding.nodeid))
    once: dict[tuple[str, str], Finding] = {}
    for finding in ranked:
        once.setdefault((finding.cell, finding.nodeid), finding)
    subjects = dict.fromkeys(cause.subject for finding in ranked for cause in finding.causes)
    return FindingGroup(
        list(once.values()),
        list(dict.fromkeys(finding.nodeid for finding in ranked)),
        sorted({finding.cell for finding in ranked}),
        list(filter(None, subjects)),
    )
