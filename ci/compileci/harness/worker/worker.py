"""The plugin of a process that runs tests: it journals each one as it starts and ends."""

from __future__ import annotations

import copy
import gc
import json
import os
import time
import traceback
import warnings
from collections.abc import Generator
from contextlib import nullcontext
from typing import Any

import pytest

from compileci.harness import stash_keys
from compileci.harness.calls import origins
from compileci.harness.runtime import isolation
from compileci.harness.worker import entries
from compileci.harness.worker.channel import Channel
from compileci.harness.worker.collection import report_collection
from compileci.harness.worker.imports import ImportReporter
from compileci.harness.worker.whereabouts import locate_error
from compileci.protocol import events

_PROGRESS_SECONDS = 10


class Worker:
    """Journals the collection and every result, and runs the tests that the controller picks."""

    def __init__(self, channel: Channel, config: pytest.Config) -> None:
        self._channel = channel
        self._config = config
        self._entry: events.Entry = {}
        self._errors = entries.StageErrors()
        self._imports = ImportReporter(channel)
        #: How many of the checker's further errors are in an earlier stage of this test.
        self._reported_errors = 0
        self._previous_test = ""
        self._eager_done, self._last_progress = 0, time.monotonic()
        config.stash[stash_keys.EAGER_PROGRESS] = self._report_eager_progress
        config.stash[stash_keys.SEND] = channel.send
        channel.send(events.WorkerStarted())
        # Importing torch makes millions of objects and no garbage; see `isolation.tune_collector`.
        gc.disable()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        gc.freeze()  # pytest and Python both end with full collections

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """Journal a failed or skipped collector here, so that it comes before `Collected`."""
        if not report.passed:
            collector = {"nodeid": report.nodeid, "outcome": report.outcome, "result": []}
            longrepr = entries.clip(str(report.longrepr))
            self._channel.send(events.CollectorEnded(collector=collector | {"longrepr": longrepr}))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        everything = [item.nodeid for item in items]
        try:
            yield
        except Exception as error:
            mistake = isinstance(error, pytest.UsageError)
            log = "" if mistake else entries.clip(traceback.format_exc())
            message = str(error) if mistake else "the collection could not be finished"
            self._channel.send(events.CollectionRefused(message=message, log=log, mistake=mistake))
            raise
        report_collection(self._config, self._channel, self._imports, items, everything)
        isolation.tune_collector()
        by_id = {item.nodeid: item for item in items}
        order = self._channel.wait_for_order()
        items[:] = [by_id[test] for test in order.tests if test in by_id]
        for test, mode in order.modes.items():
            by_id[test].stash[stash_keys.MODE] = mode

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._entry, self._reported_errors = entries.new_entry(item), 0
        self._channel.send(events.TestStarted(test=item.nodeid))
        try:
            # Where calls are watched, a test group shares a compiler.
            watched = stash_keys.MATCHES in self._config.stash
            with nullcontext() if watched else isolation.fresh_compiler():
                result = yield
        except BaseException as error:  # pytest.exit, say: it ends this test, not the shard
            entries.add_abort(self._entry, error)
            self._write_result()
            os._exit(1)
        if found := entries.gather_metadata(
            item, failed=self._entry["outcome"] in ("failed", "error")
        ):
            self._entry.setdefault("metadata", {}).update(found)
        if item.user_properties:
            self._entry["user_properties"] = [
                {str(k): _to_json_value(v)} for k, v in item.user_properties
            ]
        self._imports.report_new()
        self._write_result()
        if self._channel.settings.one_test_each or isolation.device_error():
            os._exit(0)  # pytest-xdist, or else the controller, starts another process
        return result

    @pytest.fixture(autouse=True)
    def _compileci_seed(self) -> None:
        """Seed after the wider fixtures, which only some tests set up, and before the others."""
        if stash_keys.MATCHES not in self._config.stash:  # the two passes do their own seeding
            isolation.seed(0)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        with isolation.isolated():
            yield
        if error := isolation.device_error():
            raise error  # kernels run asynchronously: the assert may fire after the test's end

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
            self._channel.send(events.TestRerun(entry=self._entry))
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

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        # pytest-xdist aborts on a text that it cannot encode, or a class that it cannot import.
        text = f"{warning_message.category.__name__}: {warning_message.message}"
        warning_message.message, warning_message.category = entries.clip(text), Warning

    def _report_eager_progress(self, done: int) -> None:
        if done > self._eager_done or time.monotonic() - self._last_progress >= _PROGRESS_SECONDS:
            self._eager_done, self._last_progress = done, time.monotonic()
            self._channel.send(events.EagerProgress(done=done))

    def _write_result(self) -> None:
        if self._previous_test:
            self._entry.setdefault("metadata", {})["compileci_after"] = self._previous_test
        self._previous_test = self._entry["nodeid"]
        self._channel.send(events.TestEnded(entry=self._entry))


def _to_json_value(value: object) -> Any:
    try:
        return json.loads(json.dumps(value, default=str))
    except (TypeError, ValueError):
        return ascii(value)
