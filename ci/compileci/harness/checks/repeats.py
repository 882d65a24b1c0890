"""A call that is repeated on the same `self` must not compile again."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.runners import recompiles
from compileci.harness.runners.compile import NO_LIMIT
from compileci.harness.runners.dynamo_hooks import Activity
from compileci.protocol.counts import RepeatedCall, TestCounts


@dataclass
class Series:
    """A call and its repeats. It is measured once the first repeat has been compiled."""

    subject: str
    #: A digest of its kind and its arguments.
    call: str
    stats: TestCounts
    _record: RepeatedCall | None = None
    #: Dynamo's ids of the graphs that ran for the call before. None until there was one.
    _served: set[str] | None = None
    #: Whatever else a guard may read, as the call before has left it.
    _settings: object = None

    def begin_under(self, settings: object) -> None:
        """Before a call. If its test has changed a global setting, compiling again is no fault."""
        if settings != self._settings:
            self._served = None

    def end_under(self, settings: object) -> None:
        """After it."""
        self._settings = settings

    def add(self, activity: Activity) -> None:
        """After each of its calls has run compiled, while `activity` is still watching."""
        served, self._served = self._served, set(activity.ran)
        if served is None:
            return
        if self._record is None:
            self._record = RepeatedCall(
                subject=self.subject, call=self.call, repeats=0, recompiles=0, guard="", where=""
            )
            self.stats.setdefault("repeated", []).append(self._record)
        self._record["repeats"] += 1
        if guard := recompiles.failed_guard(activity, served):
            self._record["recompiles"] += 1
            self._record["guard"], self._record["where"] = guard


def make(pairs: Sequence[PairedCall], series: Series, *, has_a_self: bool) -> None:
    """Make these calls compiled once more. They have had a copy of `self` each, and now share one.

    A call that fails here ends the series, since eager has never made it on a used `self`.
    """
    runner, first = pairs[0].runner, pairs[0].copy().args[:1]
    with suppress(Exception), torch._dynamo.config.patch(NO_LIMIT):
        for pair in pairs:
            inputs = pair.copy()
            args = (*first, *inputs.args[1:]) if has_a_self else inputs.args
            with runner.activity.watching():
                pair.in_modes(runner.ready(pair.copy))(*args, **inputs.kwargs)
                series.add(runner.activity)
