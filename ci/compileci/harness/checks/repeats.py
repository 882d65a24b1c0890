"""Count the recompiles of a call by making it again: as it is, and with other sizes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import torch
from torch._dynamo.exc import RecompileError

from compileci.harness.calls import records
from compileci.harness.calls.repeatable import RepeatableCall
from compileci.harness.runners import recompiles
from compileci.harness.runners.compile import NO_RECOMPILE_LIMIT
from compileci.harness.runners.recompiles import FailedGuard
from compileci.harness.spec import Call
from compileci.harness.values import resizing
from compileci.protocol.config import SHAPES
from compileci.protocol.counts import OTHER_SIZES, SAME_ARGUMENTS, RepeatedCall, TestCounts


@dataclass
class RepeatMeter:
    """Measures the calls of one subject, for as long as they share their compiled function."""

    subject: str
    #: The guards, without their numbers, that were seen to fail at each new size.
    _constant_sizes: set[tuple[str, str]] = field(default_factory=set)

    def measure(
        self, call: RepeatableCall, digest: str, stats: TestCounts, *, has_a_self: bool
    ) -> None:
        """Add a call's repeats to a test's counts. A repeat that raises is no measurement."""
        with torch._dynamo.config.patch(NO_RECOMPILE_LIMIT):
            found = [*self._repeat(call, digest)]
            if SHAPES[call.runner.config.shapes]:
                found += self._resize(call, has_a_self=has_a_self)
        for record in found:
            if record not in stats.setdefault("repeated", []):
                stats["repeated"].append(record)

    def _repeat(self, call: RepeatableCall, digest: str) -> Iterator[RepeatedCall]:
        """Make the call three times on one copy.

        The first repeat may compile again for a cache that has been filled. The second shows a
        counter.
        """
        guards = []
        with suppress(Exception):
            call.globals.restore()
            arguments = call.copy().call
            served = _serve(call, arguments)
            for may_compile in (True, False) if served else ():
                guards.append(_find_guard(call, arguments, served, may_compile=may_compile))
                served = served | call.runner.activity.ran
        if guards:
            yield self._record(SAME_ARGUMENTS, digest, guards)

    def _resize(self, call: RepeatableCall, *, has_a_self: bool) -> Iterator[RepeatedCall]:
        """Change each size of the call in turn, and see whether it has become a constant."""
        try:
            call.globals.restore()
            original = call.copy().call
            kind, sizes = records.kind_of(original), resizing.list_sizes(original, has_a_self)
            served = _serve(call, original) if sizes else set()
        except Exception:
            return
        for size in sizes if served else ():
            with suppress(Exception):
                guard = self._find_constant(call, size, served)
                digest = records.short_digest((kind, size.axes))
                yield self._record(OTHER_SIZES, digest, [guard])

    def _find_constant(
        self, call: RepeatableCall, size: resizing.Size, served: set[str]
    ) -> FailedGuard | None:
        """Return the guard that fails at two other sizes in a row. Raises if eager refuses those.

        A single recompile is no fault: the test's own size may be a special case, as where a slice
        of it has one element.
        """

        def resized(new: int, *, on_the_cpu: bool = False) -> Call:
            call.globals.restore()
            copy = call.copy(torch.Tensor.cpu) if on_the_cpu else call.copy()
            return size.change(copy.call, new)

        # On a GPU, an index that is out of range would fail all later tests of the process.
        second, third = size.others
        call.eager(resized(second, on_the_cpu=True))
        if not (guard := _find_guard(call, resized(second), served, may_compile=False)):
            return None
        key = re.sub(r"\d+", "", guard.text), guard.where
        if key not in self._constant_sizes:
            call.eager(resized(third, on_the_cpu=True))
            served = served | _serve(call, resized(second))
            if not _find_guard(call, resized(third), served, may_compile=False):
                return None
            self._constant_sizes.add(key)
        return guard

    def _record(self, way: str, digest: str, guards: list[FailedGuard | None]) -> RepeatedCall:
        failed = list(filter(None, guards))
        guard = failed[-1] if failed else FailedGuard("", "")
        return RepeatedCall(
            subject=self.subject,
            call=digest,
            way=way,
            repeats=len(guards),
            recompiles=len(failed),
            guard=guard.text,
            where=guard.where,
        )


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
