"""Tell the user how far a shard is, and how long the rest will take."""

from __future__ import annotations

import time
from collections import deque

from compileci.common import console
from compileci.protocol.events import Entry

_EVERY_SECONDS = 10
_PACE_TESTS = 20


class Progress:
    """Prints whole lines, so that it reads the same in a terminal and in a CI log."""

    def __init__(self, estimates: dict[str, float]) -> None:
        self._left = dict(estimates)
        self._tests = len(estimates)
        self._work_left = sum(estimates.values())
        self._failed = 0
        # The pace is that of the latest tests: estimates may be borrowed from a faster cell.
        self._recent = deque([(time.monotonic(), self._work_left)], maxlen=_PACE_TESTS)
        self._shown = 0.0

    def __call__(self, entry: Entry) -> None:
        """Count a result."""
        self._work_left -= self._left.pop(entry["nodeid"], 0.0)
        if entry["outcome"] in ("failed", "error"):
            self._failed += 1
            console.say(f"  failed: {entry['nodeid']}")
        now, work_left = time.monotonic(), max(self._work_left, 0.0)
        self._recent.append((now, work_left))
        if self._left and now - self._shown < _EVERY_SECONDS:
            return
        self._shown = now
        then, work_then = self._recent[0]
        pace = (now - then) / max(work_then - work_left, 1e-6)
        rest = f", about {console.duration(work_left * pace)} left" if self._left else ""
        done = self._tests - len(self._left)
        console.say(f"  {done}/{self._tests} tests, {self._failed} failed{rest}")
