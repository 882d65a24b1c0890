"""Tell the user how far a shard is, and how long the rest will take."""

from __future__ import annotations

import time
from typing import Any

from compileci.common import console

_EVERY_SECONDS = 10


class Progress:
    """Prints whole lines, so that it reads the same in a terminal and in a CI log."""

    def __init__(self, estimates: dict[str, float]) -> None:
        self._left = dict(estimates)
        self._tests = len(estimates)
        self._work = sum(estimates.values())
        self._failed = 0
        self._began = time.monotonic()
        self._shown = 0.0

    def __call__(self, entry: dict[str, Any]) -> None:
        """Count a result."""
        self._left.pop(entry["nodeid"], None)
        if entry["outcome"] in ("failed", "error"):
            self._failed += 1
            console.say(f"  failed: {entry['nodeid']}")
        now = time.monotonic()
        if self._left and now - self._shown < _EVERY_SECONDS:
            return
        self._shown = now
        work_left = sum(self._left.values())
        pace = (now - self._began) / max(self._work - work_left, 1e-6)
        rest = f", about {console.duration(work_left * pace)} left" if self._left else ""
        done = self._tests - len(self._left)
        console.say(f"  {done}/{self._tests} tests, {self._failed} failed{rest}")
