"""Run chosen tests to the end, starting pytest again for as long as that gets further."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from compileci.protocol import events
from compileci.protocol.keys import Mode
from compileci.results.header import Problem
from compileci.results.journal import Journal
from compileci.results.outcomes import merge_attempts
from compileci.results.writing import Entries
from compileci.running.progress import Progress
from compileci.running.pytest_process import PytestProcess, PytestTarget
from compileci.running.stop import Stop

#: The exit statuses with which pytest ends by its own choice. `-x`, say, must be obeyed.
_DELIBERATE_STATUSES = (None, 0, 1, 2, 5)


@dataclass
class Execution:
    """Runs tests, and gathers the results of one or more passes over a suite."""

    journal: Journal
    entries: Entries = field(default_factory=Entries)
    #: The name and the file of each package that the tests imported.
    origins: set[tuple[str, str]] = field(default_factory=set)
    #: In a run on the base, the files that the tests have opened in the change's tree.
    opened: set[Path] = field(default_factory=set)
    #: By test, the mode of its next attempt. A test without one has the backend, and gets no key.
    modes: Mapping[str, Mode] = field(default_factory=dict)
    #: Under a time limit, by test, the latest description of its group.
    noted: dict[str, events.GroupNoted] = field(default_factory=dict)
    #: The display that is told of each result as it arrives.
    progress: Progress | None = None
    _result_count: int = 0

    def start(self, target: PytestTarget, stop: Stop) -> PytestProcess:
        """Return a pytest for a caller that chooses the tests for `finish` from the collection."""
        return PytestProcess(target, self.journal, self._observe, stop)

    def run(self, target: PytestTarget, tests: list[str], stop: Stop) -> Problem | None:
        """Make one attempt at each of these tests, and return the problem if there is one.

        A test that gets no attempt simply has no entry.
        """
        return self.finish(self.start(target, stop), tests)

    def finish(self, process: PytestProcess, tests: list[str]) -> Problem | None:
        """Do as `run` does, beginning with a pytest that `start` has returned."""
        while True:
            results_before = self._result_count
            with process:
                process.run(tests, self.modes)
            if process.problem or process.stop.reason:
                return process.problem
            has_broken_down = process.deaths or process.status not in _DELIBERATE_STATUSES
            has_got_further = self._result_count > results_before
            if not (process.pending and has_broken_down and has_got_further):
                break
            tests = list(process.pending)
            process = self.start(dataclasses.replace(process.target, describe=[]), process.stop)
        if process.pending:
            process.fail(f"pytest stopped early (exit code {process.status})")
        elif process.status not in (None, 0, 5) and not self._is_explained(process):
            process.fail(f"pytest failed (exit code {process.status}), but no test did")
        return process.problem

    def add(self, entry: events.Entry) -> None:
        """Record an attempt that another execution has made."""
        event = events.TestEnded(entry=entry)
        self.journal.write(event)
        self.entries.add(event)

    def _observe(self, event: events.Event) -> None:
        self.entries.add(event)
        if isinstance(event, events.TestEnded):
            self._result_count += 1
            if self.progress:
                self.progress(event.entry)
        elif isinstance(event, events.EagerProgress) and self.progress:
            self.progress.note_eager_pass(event.pid, event.done)
        elif isinstance(event, events.GroupNoted):
            self.noted |= dict.fromkeys(event.counts, event)
        elif isinstance(event, events.Imported):
            self.origins.update(event.origins.items())
        elif isinstance(event, events.Opened):
            self.opened.add(Path(event.path))

    def _is_explained(self, process: PytestProcess) -> bool:
        """Return whether the results account for pytest's failure, which a plugin's veto is not."""
        results = [
            *self.entries.results().values(),
            *map(merge_attempts, self.entries.aside.values()),
        ]
        failed = self.entries.broken_collectors or any(result.failures for result in results)
        return process.status in (1, 2) and bool(failed or process.deaths)
