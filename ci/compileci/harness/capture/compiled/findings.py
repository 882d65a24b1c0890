"""Collect what the compiled pass finds during one test, and put it into pytest's report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from compileci.harness.calls import origins, tracebacks
from compileci.harness.capture.notes import TestNotes, error_fingerprint
from compileci.harness.checks.checker import Checker
from compileci.harness.spec import Mismatch
from compileci.protocol.differences import DifferingCall, MismatchRecord

_ONLY_COMPILED = "This test passes when none of its calls is compiled."


class FailedEagerlyError(AssertionError):
    """A test has failed in the eager pass, and passed in the compiled pass."""


@dataclass
class PendingFindings:
    """The failures of one test's calls, until they go into its report.

    They are not raised at once, since the test or the library could swallow them.
    """

    checker: Checker
    #: The eager pass's notes, to whose counts this pass adds.
    notes: TestNotes
    test: pytest.Item
    #: The calls with a wrong result, by subject.
    differing: dict[str, list[DifferingCall]] = field(default_factory=lambda: defaultdict(list))
    #: The errors of compiled calls, each with a description of its call.
    errors: list[tuple[BaseException, str]] = field(default_factory=list)
    #: By subject, the lines that have made its first failed call, and last its definition.
    lines: dict[str, list[tracebacks.Line]] = field(default_factory=dict)
    #: Checks of saved calls, which wait until the test's mocks are gone.
    postponed: list[Callable[[], None]] = field(default_factory=list)
    #: Whether the test has so far been handed just what it got in the eager pass.
    is_in_step: bool = True
    has_failed: bool = False
    has_a_faulty_call: bool = False
    has_gone_another_way: bool = False
    _fails_for_compiling: bool = False

    @property
    def is_astray(self) -> bool:
        """Return whether the test has done otherwise than in the eager pass, whatever the cause."""
        is_unmatched = any(
            each["lost"] or each["unrepeatable"] for each in self.notes.counts.values()
        )
        is_unexplained = not (self.is_in_step or self.has_a_faulty_call)
        return self.has_gone_another_way or is_unmatched or is_unexplained

    def count(self, subject: str, **counts: int) -> None:
        """Add to fields of `SubjectCounts`."""
        self.notes.counts[subject].update(counts)

    def add_to_report(
        self, report: pytest.TestReport, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> None:
        """Put the findings into the report of one phase, even if the test is expected to fail."""
        own_error = call.excinfo.value if call.excinfo and report.failed else None
        found = self._take_unreported()
        self.has_a_faulty_call |= bool(found)
        self._fails_for_compiling |= bool(found)
        self.has_gone_another_way |= report.skipped and not self.notes.has_skipped
        if own_error and not self.notes.uses_the_fixture:
            self._attribute_own_error(own_error, item)
        if self._fails_for_compiling or (call.excinfo and hasattr(report, "wasxfail")):
            self.checker.prevent_carrying_over()
        self.has_failed |= report.failed or bool(found)

        eager_failure = None if self.notes.uses_the_fixture else self.notes.failure
        if eager_failure and call.when == "teardown" and not self.has_failed:
            self.has_failed = True
            only_eager = FailedEagerlyError(f"in the eager pass only: {eager_failure}")
            _raise_here(only_eager)
            tracebacks.prepend(self.notes.failure_lines, only_eager)
            _mark_failed(report, item, call, only_eager)

        errors = [error for error, _ in found if error is not own_error]
        if errors and not (own_error and eager_failure):
            # Out of step, the test's own failure only follows from ours.
            if own_error and (self.is_in_step or self.notes.uses_the_fixture):
                errors.append(own_error)
            _mark_failed(report, item, call, errors.pop(0))
        self.checker.other_errors += errors

        if self._fails_for_compiling:
            self.checker.fails_eagerly = False
        elif self.notes.failure and not (self.notes.compiles_itself or self.checker.failed_request):
            self.checker.fails_eagerly = True
        self._add_section(report, found)

    def _attribute_own_error(self, error: BaseException, item: pytest.Item) -> None:
        """Blame compiling for an error of the test's own, unless the eager pass had it too."""
        is_eager = error_fingerprint(error, item.path) in self.notes.errors
        self._fails_for_compiling |= not is_eager
        self.has_gone_another_way |= self.is_in_step and not is_eager
        if is_eager and not (self.notes.compiles_itself or origins.origin_of(error)):
            origins.note(error, {"eager": True})

    def _add_section(
        self, report: pytest.TestReport, found: list[tuple[BaseException, str]]
    ) -> None:
        """Tell the reader of a failed report which calls have failed, or that it passes eagerly."""
        if add_section := getattr(report.longrepr, "addsection", None):
            if found:
                lines = (f"{type(error).__name__} in {where}" for error, where in found)
                add_section("the test's calls under the cell's config", "\n".join(lines))
            elif report.failed and self._passes_uncompiled:
                add_section("compileci", _ONLY_COMPILED)

    @property
    def _passes_uncompiled(self) -> bool:
        has_compiled = bool(self.checker.stats.get("calls"))
        return has_compiled and not (self.notes.failure or self.notes.uses_the_fixture)

    def _take_unreported(self) -> list[tuple[BaseException, str]]:
        """Remove and return the errors that are not reported yet, the wrong results first."""
        found: list[tuple[BaseException, str]] = [
            (Mismatch.from_record(MismatchRecord(subject, tuple(calls))), subject)
            for subject, calls in self.differing.items()
        ]
        found += self.errors
        self.differing.clear()
        self.errors.clear()
        for error, _ in found:
            self._add_lines(error)
        return found

    def _add_lines(self, error: BaseException) -> None:
        """Begin the traceback of a call's error with the test's line and the subject's."""
        record = error.record if isinstance(error, Mismatch) else None
        origin = origins.origin_of(error)
        lines = self.lines.get(record.subject if record else origin.get("subject", ""))
        if lines and "callers" not in origin:
            origins.note(error, origin | {"callers": list(map(str, lines[:-1]))})
            tracebacks.prepend(lines, error)


def _mark_failed(
    report: pytest.TestReport, item: pytest.Item, call: pytest.CallInfo[None], error: BaseException
) -> None:
    """Turn a report into a failure with this error."""
    if error.__traceback__ is None:  # pytest reports only an error that has one
        _raise_here(error)
    call.excinfo = pytest.ExceptionInfo.from_exception(error)
    report.outcome, report.longrepr = "failed", item.repr_failure(call.excinfo)
    vars(report).pop("wasxfail", None)


def _raise_here(error: BaseException) -> None:
    """Give an error a traceback that ends in the harness."""
    with suppress(BaseException):
        raise error
