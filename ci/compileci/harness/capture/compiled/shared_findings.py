"""Give what was found in a fixture of a wider scope to every test that uses the fixture.

pytest does so with a fixture's error. A result then does not depend on which test came first.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from compileci.harness.capture.compiled.findings import PendingFindings
from compileci.harness.capture.notes import TestNotes


class SharedFindings:
    """The findings of each fixture's latest set-up."""

    def __init__(self) -> None:
        #: By fixture: the findings of the test that has set it up, and its own part of those.
        self._by_fixture: dict[Any, tuple[PendingFindings, PendingFindings]] = {}

    @contextmanager
    def collecting(self, fixturedef: Any, findings: PendingFindings) -> Iterator[None]:
        """Keep what is added to a test's findings while it sets a fixture up."""
        errors = len(findings.errors)
        differing = {subject: len(calls) for subject, calls in findings.differing.items()}
        before = findings.notes.with_own_counts().counts
        try:
            yield
        finally:
            own = PendingFindings(findings.checker, TestNotes(), findings.test)
            own.errors = findings.errors[errors:]
            for subject, calls in findings.differing.items():
                if new := calls[differing.get(subject, 0) :]:
                    own.differing[subject] = new
            for subject, counts in findings.notes.counts.items():
                added = counts - before[subject]
                if total := added["compared"] + added["failed"]:
                    own.count(
                        subject, calls=total, compared=added["compared"], failed=added["failed"]
                    )
            self._by_fixture[fixturedef] = findings, own

    def has_a_fault_for(self, item: pytest.Item) -> bool:
        """Return whether a fixture that this test may use has made a faulty call."""
        names = getattr(item, "fixturenames", ())
        found = (own for each, (_, own) in self._by_fixture.items() if each.argname in names)
        return any(own.errors or own.differing for own in found)

    def pass_on(self, item: pytest.Item, findings: PendingFindings) -> None:
        """Add the findings of a test's fixtures that an earlier test has set up."""
        fixtures = getattr(getattr(item, "_request", None), "_fixture_defs", {})
        for first, own in filter(None, map(self._by_fixture.get, fixtures.values())):
            if first is not findings:
                findings.errors += own.errors
                for subject, calls in own.differing.items():
                    findings.differing[subject] += calls
                for subject, counts in own.notes.counts.items():
                    findings.count(subject, **counts)
