"""Tell the user how far a shard is, and how long the rest will take."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable

from compileci.common import console
from compileci.protocol.events import Entry

_EVERY_SECONDS = 10
#: Planned times count for as much as this long a stretch of the run itself.
_TRUST_SECONDS = 60
#: Without planned times, nothing is estimated before a tenth of the tests, or this many.
_ENOUGH_TESTS = 100


class Progress:
    """Prints whole lines, so that it reads the same in a terminal and in a CI log."""

    def __init__(
        self,
        planned: dict[str, float],
        workers: int,
        *,
        is_guess: bool,
        named: int = 20,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`planned` has each test's seconds. With `is_guess`, none was measured or stated.

        The first `named` failures are named as they come.
        """
        self._named = named
        self._eager: dict[int, int] = {}
        self._failed_eagerly = 0
        self._left = dict(planned)
        self._tests = len(planned)
        self._workers = workers
        self._trust = 0 if is_guess else _TRUST_SECONDS
        self._clock = clock
        self._began = self._shown = clock()
        self._done_seconds = 0.0
        self._failed = 0

    def __call__(self, entry: Entry) -> None:
        """Count a result, unless its test runs only for the sake of later ones."""
        if entry["nodeid"] not in self._left:
            return
        self._done_seconds += self._left.pop(entry["nodeid"])
        metadata = entry.get("metadata", {})
        if metadata.get("compileci_eager"):
            self._failed_eagerly += 1
        elif entry["outcome"] in ("failed", "error") and "compileci_mode" not in metadata:
            self._failed += 1
            if self._failed <= self._named:
                console.say(f"  failed: {entry['nodeid']}")
        self._show()

    def eager_pass(self, worker: int, done: int) -> None:
        """A worker's eager pass has run so many tests."""
        self._eager[worker] = done
        if self._left:
            self._show()

    def _show(self) -> None:
        if self._left and self._clock() - self._shown < _EVERY_SECONDS:
            return
        self._shown = self._clock()
        done = self._tests - len(self._left)
        parts = [f"{done}/{self._tests} tests", f"{self._failed} failed"]
        if self._eager:
            ahead = min(max(sum(self._eager.values()), done), self._tests)
            parts[0] = f"eager pass {ahead}/{self._tests}, compiled pass {parts[0]}"
        if self._failed_eagerly:
            parts.append(f"{self._failed_eagerly} more without compiling")
        has_a_basis = self._trust or done >= min(self._tests / 10, _ENOUGH_TESTS)
        if self._left and has_a_basis:
            parts.append(f"about {console.duration(self.seconds_left())} left")
        console.say(f"  {', '.join(parts)}")

    def seconds_left(self) -> float:
        """The planned time of the rest, corrected by how the whole run has kept to its plan."""
        spent = self._clock() - self._began + self._trust
        expected = self._done_seconds / self._workers + self._trust
        return sum(self._left.values()) / self._workers * spent / max(expected, 1e-6)


class RetryProgress(Progress):
    """Also says how each retried test has ended. The others only run beside them."""

    def __init__(self, retried: Collection[str], tests: Iterable[str], workers: int) -> None:
        super().__init__(dict.fromkeys(tests, 1.0), workers, is_guess=True, named=0)
        self._retried = retried

    def __call__(self, entry: Entry) -> None:
        """Count a result."""
        if entry["nodeid"] in self._retried:
            has_failed = entry["outcome"] in ("failed", "error")
            console.say(
                f"  {'failed again' if has_failed else entry['outcome']}: {entry['nodeid']}"
            )
        super().__call__(entry)
