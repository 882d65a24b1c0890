"""Group findings into the entries that a reader sees: one for each fault."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from compileci.causes.cause import NO_LONGER_COMPARED, join_causes
from compileci.causes.identity import listing_key
from compileci.causes.plain_words import readable
from compileci.results.places import without_function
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
        shown: dict[str, str] = {}
        for finding in self.findings:  # one that only names another subject says nothing new
            text, subject = finding.cause or "", "".join(c.subject for c in finding.causes[:1])
            shown.setdefault(readable(text).replace(f" in {subject}:", ":"), readable(text))
        return sorted(filter(None, list(shown.values())[1:]))

    @property
    def changed_lines(self) -> list[str]:
        """Return the changed lines that the calls have run, those of the most tests first."""
        counts = Counter(line for finding in self.findings for line in _changed_lines_of(finding))
        return [line for line, _ in counts.most_common()]


def group_findings(findings: Iterable[Finding]) -> list[FindingGroup]:
    """Group findings of one verdict by their fault, the most widespread first."""
    found: dict[object, list[Finding]] = defaultdict(list)
    findings = list(findings)
    failed = {(each.cell, each.nodeid) for each in findings if not each.is_of_a_subject}
    for finding in findings:
        for fault, part in _split_by_fault(finding):
            # A test that fails has left calls unmade. That is no second fault.
            is_a_loss = (part.cause or "").startswith(NO_LONGER_COMPARED)
            if not (is_a_loss and (part.cell, part.nodeid) in failed):
                found[fault, finding.eager].append(part)
    groups = map(_make_group, _merge_by_changed_lines(found.values()))
    return sorted(groups, key=lambda g: (-g.size, g.first.cause or ""))


def _merge_by_changed_lines(faults: Iterable[list[Finding]]) -> Iterator[list[Finding]]:
    """Merge the failures that the same changed lines explain, however each one shows.

    If some calls fail after running only these lines, they also explain calls that ran more.
    A graph break or a recompile has a remedy of its own, and joins a failure only if it looks like
    its consequence: in the same test, and on a line that has not changed.
    """
    suspected = [
        (frozenset(line for f in each for line in _changed_lines_of(f)), each) for each in faults
    ]
    merged: list[tuple[frozenset[str], list[Finding]]] = []
    for lines, findings in sorted(suspected, key=lambda e: (e[1][0].is_of_a_subject, len(e[0]))):
        earlier = (each for fewer, each in merged if fewer <= lines)
        if into := next((each for each in earlier if _may_follow(findings, each, lines)), None):
            into += findings
        elif lines and not findings[0].is_of_a_subject:
            merged.append((lines, findings))
        else:
            yield findings
    yield from (findings for _, findings in merged)


def _may_follow(findings: list[Finding], failure: list[Finding], changed: frozenset[str]) -> bool:
    if not findings[0].is_of_a_subject:
        return findings[0].eager == failure[0].eager
    places = (without_function(cause.place) for each in findings for cause in each.causes)
    tests = {each.nodeid for each in failure}
    return changed.isdisjoint(places) and all(each.nodeid in tests for each in findings)


def _changed_lines_of(finding: Finding) -> Iterator[str]:
    for subject in dict.fromkeys(cause.subject for cause in finding.causes):
        yield from finding.changed_lines.get(subject, ())


def _split_by_fault(finding: Finding) -> Iterator[tuple[object, Finding]]:
    """Yield a key and a finding for each fault, so that a test is listed under each subject."""
    if old := finding.old_causes:  # they do not block, and are not the change's to mend
        new = tuple(cause for cause in finding.causes if cause not in old) or finding.causes
        evidence = "the base fails this test too, but not in this way"
        finding = replace(finding, cause=join_causes(new), causes=new, evidence=evidence)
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
    ranked = sorted(findings, key=lambda f: (f.is_of_a_subject, f.seconds, f.cell, f.nodeid))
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
