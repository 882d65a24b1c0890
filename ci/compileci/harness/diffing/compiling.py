"""Compile a subject's saved calls in one tree: count its graphs, and compare it with eager."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from compileci.harness.calls import noise, records
from compileci.harness.calls.comparison import Comparison
from compileci.harness.calls.observation import is_a_method
from compileci.harness.calls.paired_call import EagerError, PairedCall
from compileci.harness.calls.repeatable import RepeatableCall
from compileci.harness.checks import repeats
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners import graph_breaks, make_runners
from compileci.harness.runners.base import NotApplicable, Runner, call_module
from compileci.harness.runners.compile import NO_RECOMPILE_LIMIT
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.harness.runtime import effects, isolation
from compileci.harness.runtime.snapshot import Snapshot
from compileci.harness.spec import NotCompiled
from compileci.protocol import sentences
from compileci.protocol.config import CompileConfig
from compileci.protocol.counts import TestCounts
from compileci.protocol.diffing import CompiledCalls

#: A call, the config with its backend loaded, and the globals that the call begins with.
LoadedCall = tuple[CheckRequest, CompileConfig, Snapshot]


def compile_calls(calls: Iterable[LoadedCall], device: str) -> CompiledCalls:
    """Put the calls through one compiled function, as a test group does."""
    found, group = CompiledCalls(), _Group(device)
    known: repeats.KnownCounters = {}
    with isolation.fresh_compiler(), torch._dynamo.config.patch(NO_RECOMPILE_LIMIT):
        for number, (request, config, snapshot) in enumerate(calls):
            with group.pairing(request, config) as pair:
                if _compile_call(pair, snapshot, found) and config.traits.uses_dynamo:
                    found.repeats |= _repeat_call(pair, snapshot, known, number)
    return found


def find_failure(calls: Iterable[tuple[str, LoadedCall]], device: str) -> str:
    """Return the first of these named variations that fails if compiled, in words, or nothing."""
    found, group = CompiledCalls(), _Group(device)
    with isolation.fresh_compiler(), torch._dynamo.config.patch(NO_RECOMPILE_LIMIT):
        for name, (request, config, snapshot) in calls:
            with group.pairing(request, config) as pair:
                _compile_call(pair, snapshot, found)
            if found.failure:
                return f"with {name}: {found.failure}"
    return ""


class _Group:
    """Gives all calls of a function the same compiled function."""

    def __init__(self, device: str) -> None:
        self._device, self._activity = device, CompilerActivity()
        self._runners: dict[object, Runner] = {}

    @contextmanager
    def pairing(self, request: CheckRequest, config: CompileConfig) -> Iterator[PairedCall]:
        """Pair a call with its runner, under its modes and the guard of saved calls."""
        assert request.modes
        if request.function not in self._runners:
            made = make_runners(request.function, request.name, config, self._activity)
            self._runners[request.function] = made[0]
        runner, [call] = self._runners[request.function], request.calls
        pair = PairedCall(runner, call, device_type=self._device, tolerance=request.tolerance)
        with runner.settings(), effects.forbidden(), request.modes.applied():
            yield pair


def _compile_call(pair: PairedCall, snapshot: Snapshot, found: CompiledCalls) -> bool:
    """Add a call's graphs, breaks and failure. Return whether it has run."""
    activity, name = pair.runner.activity, pair.runner.name
    graphs, failure, has_run = activity.graphs, "", False
    try:
        with activity.watching():
            try:
                differences = _compare(pair, snapshot).differences()
            finally:
                found.breaks += graph_breaks.make_records(name)
        found.compared += 1
        has_run, failure = True, "; ".join(map(sentences.describe_difference, differences[:1]))
    except (EagerError, NotApplicable, NotCompiled):
        pass
    except Exception as error:
        failure = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    if failure and not found.failure:
        found.failure = f"{sentences.describe_call(name, records.arguments(pair.call))}: {failure}"
    found.graphs += activity.graphs - graphs
    found.compiles += activity.graphs > graphs
    return has_run


def _compare(pair: PairedCall, snapshot: Snapshot) -> Comparison:
    snapshot.restore()
    expected = pair.eager(with_gradients=True)
    snapshot.restore()
    actual = pair.compiled()
    actual.differentiate_like(expected)
    comparison = pair.compare(actual, expected, pair.promised_parts)
    noise.drop_unrepeatable(comparison, pair)
    if comparison.has_dropped_every_tensor or (comparison.has_other_draws and not comparison.found):
        raise NotApplicable
    return comparison


def _repeat_call(
    pair: PairedCall, snapshot: Snapshot, known: repeats.KnownCounters, number: int
) -> dict[str, str]:
    """Make a call again, as it is and with other sizes. Return its `CompiledCalls.repeats`."""
    function, stats = pair.runner.function, TestCounts()
    has_a_self = function is call_module or is_a_method(function, pair.call)
    call = RepeatableCall(pair.runner, pair.copy, snapshot, pair.device_type, has_a_self)
    repeats.measure(call, repeats.CallName("", str(number), ""), stats, known)
    return {
        each["call"]: " at ".join(filter(None, [each["guard"], each["where"]]))
        for each in stats.get("repeated", ())
    }
