"""Show which of a call's values come from the clock, even after they are rounded."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

from compileci.harness.values.objects import own_dict

_NAMES = ("time", "perf_counter", "monotonic", "process_time")
#: By its id, each clock with what it counts in a second.
_CLOCKS = {
    id(clock := getattr(time, name + ending)): (clock, unit)
    for name in _NAMES
    for ending, unit in (("", 1), ("_ns", 10**9))
}
#: No round number, so that it changes the hours, minutes and seconds of a duration.
_LEAP_SECONDS = 3671


@contextmanager
def leaping(modules: list[str]) -> Iterator[None]:
    """Make the clocks leap at each reading, also where one of these modules has imported them."""
    leaps = itertools.count(_LEAP_SECONDS, _LEAP_SECONDS)

    def with_leaps(clock: Callable[[], float], unit: int) -> Callable[[], float]:
        return lambda: clock() + next(leaps) * unit

    with ExitStack() as stack:
        for module in (time, *map(sys.modules.get, modules)):
            for name, value in list(own_dict(module).items()):
                if id(value) in _CLOCKS:
                    stack.enter_context(
                        mock.patch.object(module, name, with_leaps(*_CLOCKS[id(value)]))
                    )
        yield
