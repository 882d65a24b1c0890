"""Count the recompiles of a call by making it again: as it is, and with other sizes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import torch
from torch._dynamo.exc import RecompileError

from compileci.harness.calls import records
from compileci.harness.calls.repeatable import RepeatableCall
from compileci.harness.runners import recompiles
from compileci.harness.runners.compile import NO_RECOMPILE_LIMIT
from compileci.harness.runners.recompiles import FailedGuard
from compileci.harness.spec import Call
from compileci.harness.values import resizing
from compileci.harness.values.copying import Copier, TensorChange, unchanged
from compileci.harness.values.tensors import has_values
from compileci.protocol.config import SHAPES
from compileci.protocol.counts import OTHER_SIZES, SAME_ARGUMENTS, RepeatedCall, TestCounts

#: A way to repeat a call, a digest of the call, and the failed guard of each repeat, if any.
_Repeats = tuple[str, str, list[FailedGuard | None]]


#: By a guard without its numbers, those that failed in both repeats after it had failed first.
KnownCounters = dict[tuple[str, str], list[FailedGuard | None]]


class CallName(NamedTuple):
    """The fields of a `RepeatedCall` by which the base's same call is found."""

    subject: str
    call: str
    test: str


def measure(call: RepeatableCall, name: CallName, stats: TestCounts, known: KnownCounters) -> None:
    """Add a call's repeats to a test's counts. `known` is kept for the subject's later calls."""
    found: list[_Repeats] = []
    with torch._dynamo.config.patch(NO_RECOMPILE_LIMIT):
        if guards := _count_repeats(call, known):
            found.append((SAME_ARGUMENTS, name.call, guards))
        if SHAPES[call.runner.config.shapes]:
            found += _resize(call)
    for way, digest, guards in found:
        failed = list(filter(None, guards))
        last = failed[-1] if failed else FailedGuard("", "")
        record = RepeatedCall(
            subject=name.subject,
            call=digest,
            test=name.test,
            way=way,
            repeats=len(guards),
            recompiles=len(failed),
            guard=last.text,
            where=last.where,
            is_global=last.is_on_a_global,
        )
        stats.setdefault("repeated", []).append(record)


def _count_repeats(call: RepeatableCall, known: KnownCounters) -> list[FailedGuard | None]:
    """Return the guard that fails in each of two repeats, or None where none does.

    The first may compile again for a cache that has been filled, and the second shows a counter.
    To get to the second, the first must be compiled, unless its guard is a known counter's.
    """
    guards = _repeat(call, may_compile=False)
    if guards and (first := guards[0]):
        key = re.sub(r"\d+", "", first.text), first.where
        guards = known.get(key) or _repeat(call, may_compile=True)
        if guards[1:] and all(guards):
            known[key] = guards
    # A guard may fail on the way to an error, as when a schedule has no more steps.
    return guards[: _count_valid_repeats(call)] if any(guards) else guards


def _count_valid_repeats(call: RepeatableCall) -> int:
    """Return how many of the two repeats eager can make."""
    made = 0
    with suppress(Exception):
        arguments = _fresh_copy(call)
        for each in [_with_own_tensors(arguments) for _ in range(3)]:
            call.eager(each)
            made += 1
    return max(made - 1, 0)


def _repeat(call: RepeatableCall, *, may_compile: bool) -> list[FailedGuard | None]:
    """Make the call three times on one copy of its objects, for as long as it runs to its end."""
    guards: list[FailedGuard | None] = []
    with suppress(Exception):
        arguments = _fresh_copy(call)
        second, third = _with_own_tensors(arguments), _with_own_tensors(arguments)
        if served := _serve(call, arguments):
            guards.append(_find_guard(call, second, served, may_compile=may_compile))
            if may_compile or not guards[0]:
                served |= call.runner.activity.ran
                guards.append(_find_guard(call, third, served, may_compile=False))
    return guards


def _with_own_tensors(call: Call) -> Call:
    """Return a call with the same objects and new tensors, as the next batch would bring."""
    copier = Copier(is_strict=True)

    def renewed(value: object) -> object:
        is_data = type(value) is torch.Tensor and has_values(value)
        return copier.copy(value) if is_data else value

    return Call(*map(renewed, call.args), **{k: renewed(v) for k, v in call.kwargs.items()})


def _resize(call: RepeatableCall) -> Iterator[_Repeats]:
    """Change each size in turn, as far as eager accepts that, and see whether it is a constant."""
    try:
        original = _fresh_copy(call)
        kind, sizes = records.kind_of(original), resizing.list_sizes(original, call.has_a_self)
        served = _serve(call, original) if sizes else set()
    except Exception:
        return
    for size in sizes if served else ():
        if not (new := next((new for new in size.others if _is_valid(call, size, new)), None)):
            continue
        try:
            resized = size.change(_fresh_copy(call), new)
            guard = _find_guard(call, resized, served, may_compile=False)
        except Exception:
            continue
        digest = records.short_digest((kind, size.axes))
        yield OTHER_SIZES, digest, [guard if guard and guard.is_on_a_constant else None]


def _is_valid(call: RepeatableCall, size: resizing.Size, new: int) -> bool:
    """Return whether eager accepts another size.

    It is asked on the CPU: on a GPU, an index that is out of range would fail all later tests.
    """
    with suppress(Exception):
        call.eager(size.change(_fresh_copy(call, torch.Tensor.cpu), new))
        return True
    return False


def _fresh_copy(call: RepeatableCall, change: TensorChange = unchanged) -> Call:
    """Return a copy of the arguments, and put back the global state that the call began in."""
    call.globals.restore()
    return call.copy(change).call


def _serve(call: RepeatableCall, arguments: Call) -> set[str]:
    """Make a call compiled, and return dynamo's ids of the graphs that have run."""
    call.compiled(arguments)
    return set(call.runner.activity.ran)


def _find_guard(
    call: RepeatableCall, arguments: Call, served: set[str], *, may_compile: bool
) -> FailedGuard | None:
    """Make a call compiled, and return the guard that keeps those graphs from serving it."""
    with suppress(RecompileError), torch._dynamo.config.patch(error_on_recompile=not may_compile):
        call.compiled(arguments)
    return recompiles.find_failed_guard(call.runner.activity, served)
