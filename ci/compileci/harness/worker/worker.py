"""The plugin of a process that runs tests: it journals each one as it starts and ends."""

from __future__ import annotations

import gc
import os
import time
import traceback
import warnings
from collections.abc import Generator
from contextlib import nullcontext

import pytest

from compileci.harness import stash_keys
from compileci.harness.runtime import isolation
from compileci.harness.worker import entries
from compileci.harness.worker.channel import Channel
from compileci.harness.worker.collection import report_collection
from compileci.harness.worker.imports import ImportReporter
from compileci.protocol import events

_PROGRESS_SECONDS = 10


class Worker:
    """Journals the collection and every result, and runs the tests that the controller picks."""

    def __init__(self, channel: Channel, config: pytest.Config) -> None:
        self._channel = channel
        self._config = config
        self._recorder = config.stash[stash_keys.RECORDER]
        self._imports = ImportReporter(channel.send)
        self._previous_test = ""
        self._eager_done, self._last_progress = 0, time.monotonic()
        config.stash[stash_keys.EAGER_PROGRESS] = self._report_eager_progress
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
        isolation.tune_collector(for_tracing=not self._config.option.compileci_survey)
        by_id = {item.nodeid: item for item in items}
        order = self._channel.wait_for_order()
        items[:] = [by_id[test] for test in order.tests if test in by_id]
        for test, mode in order.modes.items():
            by_id[test].stash[stash_keys.MODE] = mode

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._recorder.begin(item)
        self._channel.send(events.TestStarted(test=item.nodeid))
        try:
            # Where calls are watched, a test group shares a compiler.
            watched = stash_keys.SEARCH in self._config.stash
            with nullcontext() if watched else isolation.fresh_compiler():
                result = yield
        except BaseException as error:  # pytest.exit, say: it ends this test, not the shard
            self._write_result(self._recorder.end(item, error))
            os._exit(1)
        self._imports.report_new()
        self._write_result(self._recorder.end(item))
        if self._channel.settings.one_test_each or isolation.device_error():
            os._exit(0)  # pytest-xdist, or else the controller, starts another process
        return result

    @pytest.fixture(autouse=True)
    def _compileci_seed(self) -> None:
        """Seed after the wider fixtures, which only some tests set up, and before the others."""
        if stash_keys.SEARCH not in self._config.stash:  # the two passes do their own seeding
            isolation.seed(0)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        with isolation.isolated():
            yield
        if error := isolation.device_error():
            raise error  # kernels run asynchronously: the assert may fire after the test's end

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        # pytest-xdist aborts on a text that it cannot encode, or a class that it cannot import.
        text = f"{warning_message.category.__name__}: {warning_message.message}"
        warning_message.message, warning_message.category = entries.clip(text), Warning

    def _report_eager_progress(self, done: int) -> None:
        if done > self._eager_done or time.monotonic() - self._last_progress >= _PROGRESS_SECONDS:
            self._eager_done, self._last_progress = done, time.monotonic()
            self._channel.send(events.EagerProgress(done=done))

    def _write_result(self, attempts: list[events.Entry]) -> None:
        *earlier, last = attempts
        for entry in earlier:
            self._channel.send(events.TestRerun(entry=entry))
        if self._previous_test:
            last.setdefault("metadata", {})["compileci_after"] = self._previous_test
        self._previous_test = last["nodeid"]
        self._channel.send(events.TestEnded(entry=last))
