"""The plugin that follows pytest's reports of the running test, and makes its entries."""

from __future__ import annotations

import copy
import json
from collections.abc import Generator
from typing import Any

import pytest

from compileci.harness import stash_keys
from compileci.harness.calls import origins
from compileci.harness.worker import entries
from compileci.harness.worker.whereabouts import locate_error
from compileci.protocol.events import Entry


class EntryRecorder:
    """Makes an entry for each attempt at a test, between `begin` and `end`."""

    def __init__(self) -> None:
        self._entry: Entry = {}
        #: The attempts that the project's own pytest-rerunfailures has followed with another.
        self._earlier: list[Entry] = []
        self._errors = entries.StageErrors()
        #: How many of the checker's further errors are in an earlier stage of this test.
        self._reported_errors = 0

    def begin(self, item: pytest.Item) -> None:
        self._entry, self._earlier, self._reported_errors = entries.new_entry(item), [], 0

    def adopt(self, attempts: list[Entry]) -> None:
        """Take another process's entries for those of this test, which then does not run here."""
        own = self._entry.get("metadata", {})
        *self._earlier, self._entry = (
            each | {"metadata": each.get("metadata", {}) | own} for each in attempts
        )

    def end(self, item: pytest.Item, abort: BaseException | None = None) -> list[Entry]:
        """Return the test's entries, oldest first. `abort` has escaped pytest's reporting."""
        entry = self._entry
        if abort:
            entries.add_abort(entry, abort)
        if found := entries.gather_metadata(item, failed=entry["outcome"] in ("failed", "error")):
            entry.setdefault("metadata", {}).update(found)
        if item.user_properties:
            entry["user_properties"] = [
                {str(k): _to_json_value(v)} for k, v in item.user_properties
            ]
        return [*self._earlier, entry]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._errors = entries.StageErrors()
        if call.excinfo and report.failed:
            others = entries.errors_behind(call.excinfo.value)
            for hidden in others:
                origins.inherit(hidden, call.excinfo.value)
            if checker := item.stash.get(stash_keys.CHECKER, None):
                others += checker.other_errors[self._reported_errors :]
                self._reported_errors = len(checker.other_errors)
                reported = set(map(id, (call.excinfo.value, *others)))
                checker.faults = [each for each in checker.faults if id(each) not in reported]
            for error in (call.excinfo.value, *others):
                origins.note(error, origins.origin_of(error) | locate_error(error, item))
            shown = call.excinfo.traceback.filter(call.excinfo)
            function = shown[-1].name if shown else None
            self._errors = entries.StageErrors(call.excinfo.value, function, others)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if str(report.outcome) == "rerun":  # pytest-rerunfailures: keep the failed attempt
            failed = copy.copy(report)
            failed.outcome = "failed"
            entries.add_stage(self._entry, failed, self._errors)
            self._earlier.append(self._entry)
            kept = ("nodeid", "lineno", "metadata")
            self._entry = {key: self._entry[key] for key in kept if key in self._entry}
            self._entry["outcome"] = "passed"
        else:
            entries.add_stage(self._entry, report, self._errors)
        # The journal has the details. What goes on to pytest-xdist must not be able to abort it.
        if report.longrepr and not report.skipped:
            report.longrepr = entries.clip(report.longreprtext)
        report.sections = [(title, entries.clip(text)) for title, text in report.sections]
        report.user_properties = [
            (key, _to_json_value(value)) for key, value in report.user_properties
        ]


def _to_json_value(value: object) -> Any:
    try:
        return json.loads(json.dumps(value, default=str))
    except (TypeError, ValueError):
        return ascii(value)
