"""The plugin for a project's own tests: after each, its calls are made again and compared.

The test itself runs as it always does. So it sees eager results, and if it fails, it would fail
without compileci too.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pytest
import torch

from compileci.harness import options, stash_keys
from compileci.harness.capture.patterns import Subject
from compileci.harness.capture.watcher import Recorded, Watcher
from compileci.harness.checks import describe, gradients
from compileci.harness.checks.checker import Checker, CheckRequest
from compileci.harness.checks.paired_call import EagerError, PairedCall, values
from compileci.harness.runners import dynamo_hooks, runners_of
from compileci.harness.runners.base import Function, NotApplicable, Runner
from compileci.harness.spec import Call, Mismatch
from compileci.harness.tensors import Inputs
from compileci.harness.worker import isolation, other_plugins
from compileci.protocol import sentences
from compileci.protocol.differences import Difference, DifferingCall, MismatchRecord
from compileci.protocol.groups import group_of

_ERRORS = pytest.StashKey[list[tuple[BaseException, str]]]()
#: The budget bounds the compiles. A helper after a graph break may need several for each call.
_NO_LIMIT = {"recompile_limit": 10_000, "accumulated_recompile_limit": 10_000}


class Replay:
    """The cases of one parametrised test share their compiled functions and their budgets."""

    def __init__(self, config: pytest.Config, subjects: list[Subject]) -> None:
        option = config.option
        self._watcher = Watcher(subjects, option.compileci_device, option.compileci_max_compiles)
        self._activity = options.activity(config)
        self._group: str | None = None
        self._compiler = ExitStack()
        self._runners: dict[Subject, list[Runner]] = {}
        self._calls: dict[Subject, list[Call]] = defaultdict(list)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._group != (group := group_of(item.nodeid)):
            self._group = group
            self._compiler.close()
            self._compiler.enter_context(isolation.fresh_compiler())
            # A graph that the test compiles itself may be the one that runs for us later.
            self._compiler.enter_context(self._activity.watching())
            for state in (self._runners, self._calls, self._watcher.budgets):
                state.clear()
        self._watcher.forget_calls()
        return (yield)

    def pytest_unconfigure(self) -> None:
        self._compiler.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        # The calls of a wider fixture would fall to whichever test happened to come first.
        with self._watcher.watching(on=fixturedef.scope == "function"):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        options.checker(item).around = self._beside_a_check
        torch._dynamo.utils.clear_compilation_metrics()
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        checker = options.checker(item)
        try:
            with self._watcher.watching():
                return (yield)
        except KeyboardInterrupt:
            self._watcher.recorded.clear()
            raise
        finally:
            checker.fails_eagerly |= not (checker.stats or dynamo_hooks.was_traced())
            with other_plugins.timeout_paused(item), isolation.quietly():
                item.stash[_ERRORS] = self._compare(checker)
            counts = {name: dict(+found) for name, found in self._watcher.counts.items()}
            item.stash[stash_keys.CALLS] = counts

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        # The report is changed, because a raised error would be swallowed by xfail or unittest.
        report = yield
        checker = options.checker(item)
        if call.when == "setup" and report.failed:
            checker.fails_eagerly = not dynamo_hooks.was_traced()
        if call.when != "call" or not (errors := item.stash.get(_ERRORS, [])):
            return report
        checker.fails_eagerly = False
        beside = errors if report.failed else errors[1:]  # else the first becomes the failure
        checker.other_errors += [error for error, _ in beside]
        if not report.failed:
            call.excinfo = pytest.ExceptionInfo.from_exception(errors[0][0])
            report.outcome, report.longrepr = "failed", item.repr_failure(call.excinfo)
            vars(report).pop("wasxfail", None)
        if add_section := getattr(report.longrepr, "addsection", None):
            lines = (f"{type(error).__name__} in {where}" for error, where in errors)
            add_section("the test's calls, made again under the cell's config", "\n".join(lines))
        return report

    @contextmanager
    def _beside_a_check(self, job: CheckRequest) -> Iterator[None]:
        """`compile_check` does its own comparing. One more eager run shows what it reaches."""
        with self._watcher.watching(on=False):
            self._watcher.only_counts = True
            for call in job.calls:
                with suppress(Exception):
                    inputs = Inputs(call, lambda tensor: tensor.to(self._watcher.device))
                    with self._watcher.watching():
                        inputs.given_to(job.function)
            self._watcher.only_counts = False
            yield

    def _compare(self, checker: Checker) -> list[tuple[BaseException, str]]:
        """The errors of the recorded calls, each with the call that it came from."""
        errors: list[tuple[BaseException, str]] = []
        differing: dict[str, list[DifferingCall]] = defaultdict(list)
        for recorded in self._watcher.recorded:
            name, counts = recorded.subject.name, self._watcher.counts[recorded.subject.name]
            graphs, compared = self._activity.graphs, False
            for pair in self._pairs(checker, recorded):
                try:
                    with (
                        checker.recording(name),
                        pair.runner.settings(),
                        torch._dynamo.config.patch(_NO_LIMIT),
                        recorded.modes.again(),
                    ):
                        if found := _differences(pair):
                            differing[name].append(pair.record(found))
                    failed = bool(found)
                except (EagerError, NotApplicable):
                    continue
                except Exception as error:
                    arguments = ", ".join(describe.arguments(recorded.call))
                    errors.append((error, f"{name}({arguments})"))
                    found, failed = [], True
                compared = True
                if failed and not checker.failed_job:
                    checker.stats["function"] = name
                    calls, function = list(self._calls[recorded.subject]), pair.runner.function
                    checks = frozenset(difference.check for difference in found)
                    checker.failed_job = CheckRequest(
                        values, function, calls, name, pair.tolerance, True, checks
                    )
            checker.stats["calls"] += compared
            counts.update(compared=compared, graphs=self._activity.graphs - graphs)
        self._watcher.recorded.clear()
        for name, differing_calls in differing.items():
            try:
                raise Mismatch.of(MismatchRecord(name, tuple(differing_calls)))
            except AssertionError as error:  # pytest reports only an error that was raised
                errors.insert(0, (error, name))
        return errors

    def _pairs(self, checker: Checker, recorded: Recorded) -> list[PairedCall]:
        subject, call = recorded.subject, recorded.call
        if subject not in self._runners:
            self._runners[subject] = runners_of(
                _as_users_call_it(subject.function), subject.name, checker.config, self._activity
            )
        self._calls[subject].append(call)
        number = len(self._calls[subject])
        tolerance = checker.tolerance_for(subject.names, call)
        return [
            PairedCall(runner, call, number, None, tolerance, mutates=True, judged_by_float64=True)
            for runner in self._runners[subject]
        ]


def _as_users_call_it(function: Function) -> Function:
    """Given one of dynamo's own wrappers, torch.compile would look straight through it."""
    if getattr(function, "_torchdynamo_disable", False):
        return lambda *args, **kwargs: function(*args, **kwargs)  # noqa: PLW0108
    # One that the library compiles itself has no eager result but its original's.
    plain: Function = inspect.unwrap(
        function, stop=lambda each: not hasattr(each, "_torchdynamo_orig_callable")
    )
    return plain


def _differences(pair: PairedCall) -> list[Difference]:
    """Results and inputs, and gradients where they are required and eager can give them."""
    expected, actual = pair.eager(), pair.compiled()
    found = pair.results(actual.result, expected.result) + pair.writes(actual, expected)
    if found:
        if again := pair.results(pair.eager().result, expected.result):
            raise NotApplicable(f"eager disagrees with itself: {sentences.of_difference(again[0])}")
        return found
    try:
        wanted = gradients.backward(expected.result, expected.inputs.leaves)
    except RuntimeError:
        return []
    got = gradients.backward(actual.result, actual.inputs.leaves)
    return gradients.differences(pair, gradients.first_order, got, wanted)
