"""Count the recompiles of a call that is repeated on the same `self`. There should be none."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.runners import recompiles
from compileci.harness.runners.compile import NO_RECOMPILE_LIMIT
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.protocol.counts import RepeatedCall, TestCounts


@dataclass
class RepeatSeries:
    """A call and its repeats. Its record enters `stats` once the first repeat has run compiled."""

    subject: str
    #: A digest of the call's kind and arguments.
    call: str
    stats: TestCounts
    _record: RepeatedCall | None = None
    #: Dynamo's ids of the graphs that ran for the previous call, or None if there was no such call.
    _served: set[str] | None = None
    #: Whatever else a guard may read, as the call before has left it.
    _settings: object = None

    def begin_call(self, settings: object) -> None:
        """Begin a call. If the test has changed a global setting, compiling again is no fault."""
        if settings != self._settings:
            self._served = None

    def end_call(self, settings: object) -> None:
        """Remember the global settings that a call has left."""
        self._settings = settings

    def add(self, activity: CompilerActivity) -> None:
        """Count a call that has just run compiled, while `activity` is still watching."""
        served, self._served = self._served, set(activity.ran)
        if served is None:
            return
        if self._record is None:
            self._record = RepeatedCall(
                subject=self.subject, call=self.call, repeats=0, recompiles=0, guard="", where=""
            )
            self.stats.setdefault("repeated", []).append(self._record)
        self._record["repeats"] += 1
        if guard := recompiles.find_failed_guard(activity, served):
            self._record["recompiles"] += 1
            self._record["guard"], self._record["where"] = guard


def run_series(pairs: Sequence[PairedCall], series: RepeatSeries, *, has_a_self: bool) -> None:
    """Make these calls compiled once more. They have had a copy of `self` each, and now share one.

    A call that fails here ends the series, since eager has never made it on a used `self`.
    """
    runner, first = pairs[0].runner, pairs[0].copy().args[:1]
    with suppress(Exception), torch._dynamo.config.patch(NO_RECOMPILE_LIMIT):
        for pair in pairs:
            inputs = pair.copy()
            args = (*first, *inputs.args[1:]) if has_a_self else inputs.args
            with runner.activity.watching():
                pair.in_modes(runner.prepare(pair.copy))(*args, **inputs.kwargs)
                series.add(runner.activity)
