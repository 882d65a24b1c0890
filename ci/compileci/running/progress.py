"""Tell the user how far a shard is, and how long the rest will take."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable

from compileci.common import console
from compileci.protocol.events import Entry

_INTERVAL_SECONDS = 10
#: Planned times count for as much as this long a stretch of the run itself.
_TRUST_SECONDS = 60
#: Without planned times, nothing is estimated before a tenth of the tests, or this many.
_ENOUGH_TESTS = 100


class Progress:
    """Prints a shard's progress in whole lines, which suit both a terminal and a CI log."""

    def __init__(
        self,
        planned: dict[str, float],
        workers: int,
        *,
        is_guess: bool,
        named: int = 20,
        is_known: Callable[[Entry], bool] = lambda _: False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Begin to count, given the `planned` seconds of each test.

        With `is_guess`, no time was measured or stated. The first `named` failures are named as
        they come, except those of which `is_known` says that they are known failures.
        """
        self._max_named, self._is_known = named, is_known
        self._known = 0
        #: By worker, the number of tests that its eager pass has run.
        self._eager_done: dict[int, int] = {}
        self._failed_eagerly = 0
        #: The planned seconds of each test that has no result yet.
        self._remaining = dict(planned)
        self._total = len(planned)
        self._workers = workers
        self._trust_seconds = 0 if is_guess else _TRUST_SECONDS
        self._clock = clock
        self._began = self._last_shown = clock()
        self._done_seconds = 0.0
        self._failed = 0

    def __call__(self, entry: Entry) -> None:
        """Count a result, unless its test runs only for the sake of later ones."""
        if entry["nodeid"] not in self._remaining:
            return
        self._done_seconds += self._remaining.pop(entry["nodeid"])
        metadata = entry.get("metadata", {})
        is_eager = metadata.get("compileci_eager")
        has_failed = entry["outcome"] in ("failed", "error") and "compileci_mode" not in metadata
        if (is_eager or has_failed) and self._is_known(entry):
            self._known += 1
        elif is_eager:
            self._failed_eagerly += 1
        elif has_failed:
            self._failed += 1
            if self._failed <= self._max_named:
                console.say(f"  failed: {entry['nodeid']}")
        self._show_if_due()

    def note_eager_pass(self, worker: int, done: int) -> None:
        """Note how many tests a worker's eager pass has run."""
        self._eager_done[worker] = done
        if self._remaining:
            self._show_if_due()

    def _show_if_due(self) -> None:
        if self._remaining and self._clock() - self._last_shown < _INTERVAL_SECONDS:
            return
        self._last_shown = self._clock()
        done = self._total - len(self._remaining)
        parts = [f"{done}/{self._total} tests", f"{self._failed} failed"]
        if self._eager_done:
            ahead = min(max(sum(self._eager_done.values()), done), self._total)
            parts[0] = f"eager pass {ahead}/{self._total}, compiled pass {parts[0]}"
        if self._failed_eagerly:
            parts.append(f"{self._failed_eagerly} more without compiling")
        if self._known:
            parts.append(console.count(self._known, "known failure"))
        has_a_basis = self._trust_seconds or done >= min(self._total / 10, _ENOUGH_TESTS)
        if self._remaining and has_a_basis:
            parts.append(f"about {console.duration(self.seconds_left())} left")
        console.say(f"  {', '.join(parts)}")

    def seconds_left(self) -> float:
        """Return the planned time of the remaining tests, scaled by the run's pace so far."""
        spent = self._clock() - self._began + self._trust_seconds
        expected = self._done_seconds / self._workers + self._trust_seconds
        return sum(self._remaining.values()) / self._workers * spent / max(expected, 1e-6)


class RetryProgress(Progress):
    """Prints the progress of retries, and how each retried test has ended.

    The other tests only run for the sake of the retried ones.
    """

    def __init__(self, retried: Collection[str], tests: Iterable[str], workers: int) -> None:
        super().__init__(dict.fromkeys(tests, 1.0), workers, is_guess=True, named=0)
        self._retried = retried

    def __call__(self, entry: Entry) -> None:
        if entry["nodeid"] in self._retried:
            has_failed = entry["outcome"] in ("failed", "error")
            console.say(
                f"  {'failed again' if has_failed else entry['outcome']}: {entry['nodeid']}"
            )
        super().__call__(entry)
