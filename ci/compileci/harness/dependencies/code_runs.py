"""Tell which of some code objects have run, without slowing down any other code.

A project's functions also run inside the compiler: fake implementations, backends, constants. A
profile hook would see them there, but it makes compiling much slower.
"""

from __future__ import annotations

import ctypes
import itertools
import operator
import sys
import types
from typing import Any, Protocol


class CodeRuns(Protocol):
    """It sees every thread."""

    def watch(self, code: types.CodeType) -> None:
        """From now on. It must not have run before."""

    def take(self) -> list[int]:
        """The `id` of each that has run since the last call."""


def for_this_python() -> CodeRuns | None:
    """None unless it is seen to work."""
    runs: CodeRuns
    if sys.implementation.name != "cpython" or sys.version_info < (3, 11):
        return None
    try:
        runs = _Monitored() if sys.version_info >= (3, 12) else _Counted()
        called, idle = (compile("None", name, "eval") for name in ("<called>", "<idle>"))
        runs.watch(called)
        runs.watch(idle)
    except ValueError:
        return None
    eval(called)
    return runs if runs.take() == [id(called)] and not runs.take() else None


class _Monitored:
    """Since Python 3.12, through `sys.monitoring`."""

    _TOOL = 4  # not one of those that debuggers, coverage and profilers take

    def __init__(self) -> None:
        self._ran: set[int] = set()
        self._monitoring: Any = vars(sys)["monitoring"]
        self._monitoring.use_tool_id(self._TOOL, "compileci")
        events = self._monitoring.events
        self._events = events.PY_START | events.PY_RESUME
        for event in (events.PY_START, events.PY_RESUME):
            self._monitoring.register_callback(self._TOOL, event, self._started)

    def _started(self, code: types.CodeType, _offset: int) -> None:
        self._ran.add(id(code))

    def watch(self, code: types.CodeType) -> None:
        self._monitoring.set_local_events(self._TOOL, code, self._events)

    def take(self) -> list[int]:
        ran, self._ran = self._ran, set()
        return list(ran)


class _Counted:
    """In Python 3.11, through the field `co_warmup` of a code object.

    Python adds 1 to it at each start and each turn of a loop. It begins at -8, and at 0 Python
    specialises the code and stops counting. Set to 1, it counts 65,535 times before that happens.
    Code that has got so far is taken to run from then on.
    """

    _FRESH, _SPECIALISED, _UNTOUCHED = -8, 0, 1
    #: The object's header, three pointers, and `co_flags`.
    _OFFSET = 6 * ctypes.sizeof(ctypes.c_void_p) + ctypes.sizeof(ctypes.c_int)

    def __init__(self) -> None:
        if self._counter_of(compile("None", "<fresh>", "eval")).value != self._FRESH:
            raise ValueError("this Python lays out a code object in another way")
        self._codes: list[types.CodeType] = []
        self._counters: list[ctypes.c_short] = []

    def _counter_of(self, code: types.CodeType) -> ctypes.c_short:
        counter = ctypes.c_short.from_address(id(code) + self._OFFSET)
        counter.keeps_alive = code  # type: ignore[attr-defined]
        return counter

    def watch(self, code: types.CodeType) -> None:
        counter = self._counter_of(code)
        if counter.value == self._FRESH:
            counter.value = self._UNTOUCHED
        self._codes.append(code)
        self._counters.append(counter)

    def take(self) -> list[int]:
        values = map(operator.attrgetter("value"), self._counters)
        places = list(itertools.compress(itertools.count(), map(self._UNTOUCHED.__ne__, values)))
        for place in places:
            if self._counters[place].value != self._SPECIALISED:
                self._counters[place].value = self._UNTOUCHED
        return [id(self._codes[place]) for place in places]
