"""End test processes together with everything that they started."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

import psutil

#: Every process of a launch inherits this variable, even one that leaves its process group.
MARKER = "COMPILECI_LAUNCH"
#: Between TERM and KILL: a compiler uses it to delete its unfinished output from the cache.
_GRACE = 1.0


def send(pid: int, number: int) -> None:
    """Signal a process, or with a negative id its group, unless it is gone."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def is_dead(pid: int) -> bool:
    """Whether a process has ended, even if its parent has not noticed."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Groups:
    """The process groups of a launch. Each has a guard in it, so its id cannot be reused."""

    def __init__(self, marker: str) -> None:
        self._marker = marker
        self._kill_at: dict[int, float | None] = {}

    def add(self, leader: int) -> None:
        """Take charge of a group."""
        self._kill_at.setdefault(leader, None)

    def end(self, leader: int) -> None:
        """Kill the leader now and the rest after the grace, which `tick` sees to."""
        if self._kill_at.get(leader, 0) is None:
            self._kill_at[leader] = time.monotonic() + _GRACE
            send(leader, signal.SIGKILL)
            send(-leader, signal.SIGTERM)

    def tick(self) -> None:
        """Kill the groups whose grace is over."""
        for leader, when in list(self._kill_at.items()):
            if when is not None and when <= time.monotonic():
                send(-leader, signal.SIGKILL)
                del self._kill_at[leader]

    def end_all(self) -> None:
        """Leave nothing behind."""
        for leader in self._kill_at:
            self.end(leader)
        left = self._marked()
        for pid in left:
            send(pid, signal.SIGTERM)
        until = time.monotonic() + _GRACE
        while not all(map(is_dead, left)) and time.monotonic() < until:
            time.sleep(0.02)
        for target in [*(-leader for leader in self._kill_at), *self._marked()]:
            send(target, signal.SIGKILL)
        self._kill_at.clear()

    def _marked(self) -> list[int]:
        everyone = psutil.process_iter(["environ"])
        return [p.pid for p in everyone if (p.info["environ"] or {}).get(MARKER) == self._marker]


def ending_of(status: int | None) -> str:
    """A signal's name, or `exit status N`."""
    if status is not None and -status in list(signal.Signals):
        return signal.Signals(-status).name
    return f"exit status {status}"
