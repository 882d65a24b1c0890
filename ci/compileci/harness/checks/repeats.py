"""Count the recompiles of a call by making it again: as it is, and with other sizes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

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
from compileci.harness.values.objects import is_a
from compileci.protocol.config import SHAPES
from compileci.protocol.counts import OTHER_SIZES, SAME_ARGUMENTS, RepeatedCall, TestCounts

#: A way to repeat a call, a digest of the call, and the failed guard of each repeat, if any.
_Repeats = tuple[str, str, list[FailedGuard | None]]


def measure(call: RepeatableCall, subject: str, digest: str, stats: TestCounts) -> bool:
    """Add a call's repeats to a test's counts, and return whether any could be made."""
    with torch._dynamo.config.patch(NO_RECOMPILE_LIMIT):
        found = [*_resize(call)] if SHAPES[call.runner.config.shapes] else []
        found[:0] = _repeat(call, digest)
    for way, name, guards in found:
        failed = list(filter(None, guards))
        last = failed[-1] if failed else FailedGuard("", "")
        record = RepeatedCall(
            subject=subject,
            call=name,
            way=way,
            repeats=len(guards),
            recompiles=len(failed),
            guard=last.text,
            where=last.where,
        )
        if record not in stats.setdefault("repeated", []):
            stats["repeated"].append(record)
    return bool(found)


def _repeat(call: RepeatableCall, digest: str) -> Iterator[_Repeats]:
    """Make the call three times on one copy of its objects, for as long as it does not raise.

    The first repeat may compile again for a cache that has been filled. The second shows a counter.
    """
    guards = []
    with suppress(Exception):
        arguments = _fresh_copy(call)
        repeats = [(_with_own_tensors(arguments), may_compile) for may_compile in (True, False)]
        served = _serve(call, arguments)
        for again, may_compile in repeats if served else ():
            guards.append(_find_guard(call, again, served, may_compile=may_compile))
            served = served | call.runner.activity.ran
    if guards:
        yield SAME_ARGUMENTS, digest, guards


def _with_own_tensors(call: Call) -> Call:
    """Return a call with the same objects and new tensors, as the next batch would bring."""
    copier = Copier()

    def renewed(value: object) -> object:
        is_data = is_a(value, torch.Tensor) and not is_a(value, torch.nn.Parameter)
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
        try:
            # On a GPU, an index that is out of range would fail all later tests of the process.
            call.eager(size.change(_fresh_copy(call, torch.Tensor.cpu)))
            guard = _find_guard(call, size.change(_fresh_copy(call)), served, may_compile=False)
        except Exception:
            continue
        digest = records.short_digest((kind, size.axes))
        yield OTHER_SIZES, digest, [guard if guard and guard.is_on_a_constant else None]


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
