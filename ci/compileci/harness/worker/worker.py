"""The plugin of a process that runs tests: it journals each one as it starts and ends."""

from __future__ import annotations

import copy
import gc
import importlib
import json
import os
import sys
import time
import traceback
import warnings
from collections.abc import Generator
from contextlib import nullcontext
from typing import Any

import pytest

from compileci.harness import options, stash_keys
from compileci.harness.calls import origins
from compileci.harness.checks import per_test
from compileci.harness.runtime import isolation
from compileci.harness.worker import entries, facts
from compileci.harness.worker.channel import Channel
from compileci.harness.worker.whereabouts import _whereabouts
from compileci.protocol import events
from compileci.protocol.groups import ORDERING_MARKERS

_PROGRESS_SECONDS = 10


class Worker:
    """Journals the collection and every result, and runs the tests that the controller picks."""

    def __init__(self, channel: Channel, config: pytest.Config) -> None:
        self._channel = channel
        self._config = config
        self._entry: events.Entry = {}
        self._raised = entries.Raised()
        self._reported_modules: set[str] = set()
        self._newest_module = 0, ""
        self._told_errors = 0
        self._previous = ""
        self._eager_done, self._last_progress = 0, time.monotonic()
        config.stash[stash_keys.EAGER_PROGRESS] = self._report_eager_progress
        channel.send(events.WorkerStarted())
        # Importing torch makes millions of objects and no garbage; see `isolation.tune_collector`.
        gc.disable()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        gc.freeze()  # pytest and Python both end with full collections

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
        self._report_collection(items, everything)
        isolation.tune_collector()
        by_id = {item.nodeid: item for item in items}
        order = self._channel.wait_for_order()
        items[:] = [by_id[test] for test in order.tests if test in by_id]
        for test, mode in order.modes.items():
            by_id[test].stash[stash_keys.MODE] = mode

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._entry, self._told_errors = entries.new_entry(item), 0
        self._channel.send(events.TestStarted(test=item.nodeid))
        try:
            # Where calls are watched, a test group shares a compiler; see capture/compiler.py.
            watched = stash_keys.MATCHES in self._config.stash
            with nullcontext() if watched else isolation.fresh_compiler():
                result = yield
        except BaseException as error:  # pytest.exit, say: it ends this test, not the shard
            entries.add_abort(self._entry, error)
            self._write_result()
            os._exit(1)
        if found := entries.metadata(item, failed=self._entry["outcome"] in ("failed", "error")):
            self._entry.setdefault("metadata", {}).update(found)
        if item.user_properties:
            self._entry["user_properties"] = [{str(k): _plain(v)} for k, v in item.user_properties]
        self._report_imports()
        self._write_result()
        if self._channel.settings.one_test_each or isolation.device_error():
            os._exit(0)  # pytest-xdist, or else the controller, starts another process
        return result

    @pytest.fixture(autouse=True)
    def _compileci_seed(self) -> None:
        """After the wider fixtures, which run for only some tests, and before the test's own."""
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
        self._raised = entries.Raised()
        if call.excinfo and report.failed:
            others = entries.hidden_by(call.excinfo.value)
            for hidden in others:
                origins.inherit(hidden, call.excinfo.value)
            if checker := item.stash.get(stash_keys.CHECKER, None):
                others += checker.other_errors[self._told_errors :]
                self._told_errors = len(checker.other_errors)
            for error in (call.excinfo.value, *others):
                origins.note(error, origins.of(error) | _whereabouts(error, item))
            shown = call.excinfo.traceback.filter(call.excinfo)
            function = shown[-1].name if shown else None
            self._raised = entries.Raised(call.excinfo.value, function, others)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if str(report.outcome) == "rerun":  # pytest-rerunfailures: keep the failed attempt
            failed = copy.copy(report)
            failed.outcome = "failed"
            entries.add_stage(self._entry, failed, self._raised)
            self._channel.send(events.TestRerun(entry=self._entry))
            kept = ("nodeid", "lineno", "metadata")
            self._entry = {key: self._entry[key] for key in kept if key in self._entry}
            self._entry["outcome"] = "passed"
        else:
            entries.add_stage(self._entry, report, self._raised)
        # The journal has the details. What goes on to pytest-xdist must not be able to abort it.
        if report.longrepr and not report.skipped:
            report.longrepr = entries.clip(report.longreprtext)
        report.sections = [(title, entries.clip(text)) for title, text in report.sections]
        report.user_properties = [(key, _plain(value)) for key, value in report.user_properties]

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        # pytest-xdist aborts on a text that it cannot encode, or a class that it cannot import.
        text = f"{warning_message.category.__name__}: {warning_message.message}"
        warning_message.message, warning_message.category = entries.clip(text), Warning

    def _report_collection(self, items: list[pytest.Item], everything: list[str]) -> None:
        packages, found = self._channel.settings.describe, None
        if packages and os.environ.get("PYTEST_XDIST_WORKER", "gw0") == "gw0":
            with isolation.quietly():
                found = facts.loaded(packages, self._config.option.compileci_device)
        self._report_imports()
        matches = self._config.stash.get(stash_keys.MATCHES, None)
        tests = [item.nodeid for item in items]
        accounted_for = {*tests, *self._config.stash.get(stash_keys.UNFIT, ())}
        self._channel.send(
            events.Collected(
                tests=tests,
                whole_files=sorted({i.nodeid.partition("::")[0] for i in items if _is_ordered(i)}),
                positional=list(self._config.option.file_or_dir),
                deselected=[test for test in everything if test not in accounted_for],
                facts=found,
                watched=[subject.name for subject in matches.subjects] if matches else [],
                places={each.name: each.place for each in matches.subjects} if matches else {},
                unimportable=matches.unimportable if matches else {},
                self_test=self._self_test(items) if not found or found.device_present else None,
            )
        )

    def _self_test(self, items: list[pytest.Item]) -> events.SelfTestFailure | None:
        """Every worker makes it, since each must import the compiler for its first test anyway."""
        settings, config = self._channel.settings, self._config
        if not (items and settings.self_test) or self._channel.folder.order.exists():
            return None
        is_later = settings.is_a_later_suite
        could_be_off = "torch._dynamo" in sys.modules or any(map(os.getenv, events.TURNING_OFF))
        if is_later and not could_be_off:
            return None
        has_checks = config.option.compileci_compile or any(
            "compile_check" in getattr(item, "fixturenames", ()) for item in items
        )
        try:
            with isolation.quietly(), isolation.isolated():
                if not (has_checks or hasattr(importlib.import_module("torch"), "compile")):
                    return None
                from compileci.harness.checks import self_test

                device, activity = config.option.compileci_device, per_test.activity(config)
                return self_test.run(options.config_of(config), device, activity, briefly=is_later)
        except Exception as error:
            reason = f"the checks cannot be loaded: {type(error).__name__}: {error}"
            return events.SelfTestFailure(reason, entries.clip(traceback.format_exc()))

    def _report_eager_progress(self, done: int) -> None:
        if done > self._eager_done or time.monotonic() - self._last_progress >= _PROGRESS_SECONDS:
            self._eager_done, self._last_progress = done, time.monotonic()
            self._channel.send(events.EagerProgress(done=done))

    def _write_result(self) -> None:
        if self._previous:
            self._entry.setdefault("metadata", {})["compileci_after"] = self._previous
        self._previous = self._entry["nodeid"]
        self._channel.send(events.TestEnded(entry=self._entry))

    def _report_imports(self) -> None:
        """Say where each package came from, so that a run on the base can prove whose code ran."""
        newest = len(sys.modules), next(reversed(sys.modules))
        if newest == self._newest_module:
            return
        self._newest_module, origins = newest, {}
        for name in sys.modules.keys() - self._reported_modules:
            self._reported_modules.add(name)
            parent = name.rpartition(".")[0]
            if name.partition(".")[0] in sys.stdlib_module_names or (parent and _file(parent)):
                continue
            if path := _file(name):
                origins[name] = os.path.realpath(path)
        if origins:
            self._channel.send(events.Imported(origins=origins))


def _is_ordered(item: pytest.Item) -> bool:
    return any(mark.name in ORDERING_MARKERS for mark in item.iter_markers())


def _file(module: str) -> str | None:
    path = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return path if isinstance(path, str) and path.startswith("/") else None


def _plain(value: object) -> Any:
    try:
        return json.loads(json.dumps(value, default=str))
    except (TypeError, ValueError):
        return ascii(value)
