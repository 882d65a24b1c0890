"""Run chosen tests to the end, starting pytest again for as long as that gets further."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from compileci.results.header import Problem
from compileci.results.journal import Event, Journal
from compileci.results.outcomes import result_of
from compileci.results.writing import Entries
from compileci.running.launch import Choose, Launch, Target
from compileci.running.stop import Stop


@dataclass
class Execution:
    """Gathers the results of one or more passes over a suite."""

    journal: Journal
    entries: Entries = field(default_factory=Entries)
    #: The file of each package that the tests imported.
    origins: set[tuple[str, str]] = field(default_factory=set)
    #: The functions whose calls the tests watch.
    watched: set[str] = field(default_factory=set)
    #: Told of each result as it arrives.
    on_result: Callable[[dict[str, Any]], None] = lambda _entry: None

    def run(self, target: Target, choose: Choose, stop: Stop) -> Problem | None:
        """One attempt at each chosen test. Those that get none simply have no entry."""
        while True:
            before = self._attempts()
            launch = Launch(target, self.journal, choose, self._observe)
            launch.run(stop)
            if launch.problem or stop.reason:
                return launch.problem
            # 0, 1, 2 and 5 are how pytest ends by its own choice: -x, say, must be obeyed.
            broke = launch.deaths or launch.status not in (None, 0, 1, 2, 5)
            if not (launch.pending and broke and self._attempts() > before):
                break
            choose = only(list(launch.pending))
            target = dataclasses.replace(target, describe=[])
        if launch.pending:
            launch.fail(f"pytest stopped early (exit code {launch.status})")
        elif launch.status not in (None, 0, 5) and not self._explains(launch):
            launch.fail(f"pytest failed (exit code {launch.status}), but no test did")
        return launch.problem

    def _observe(self, event: Event) -> None:
        self.entries.add(event)
        if event["event"] == "result":
            self.on_result(event["entry"])
        elif event["event"] == "collected":
            self.watched.update(event.get("watched", ()))
        elif event["event"] == "imports":
            self.origins.update(event["origins"].items())

    def _attempts(self) -> int:
        return sum(map(len, self.entries.attempts.values()))

    def _explains(self, launch: Launch) -> bool:
        """Whether the results account for pytest's failure, as opposed to a plugin's veto."""
        collectors = self.entries.collectors.values()
        results = (result_of(e) for attempts in self.entries.attempts.values() for e in attempts)
        failed = any(c["outcome"] == "failed" for c in collectors) or any(
            r.failures for r in results
        )
        return launch.status in (1, 2) and bool(failed or launch.deaths)


def only(tests: list[str]) -> Choose:
    """Choose those of these tests that were collected."""

    def choose(collected: list[str], _facts: object) -> list[str]:
        present = set(collected)
        return [test for test in tests if test in present]

    return choose
