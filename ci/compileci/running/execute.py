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
from compileci.results.outcomes import merged
from compileci.results.writing import Entries
from compileci.running.progress import Progress
from compileci.running.pytest_process import PytestProcess, Target
from compileci.running.stop import Stop

#: How pytest ends by its own choice. `-x`, say, must be obeyed.
_DELIBERATE_ENDS = (None, 0, 1, 2, 5)


@dataclass
class Execution:
    """Gathers the results of one or more passes over a suite."""

    journal: Journal
    entries: Entries = field(default_factory=Entries)
    #: The file of each package that the tests imported.
    origins: set[tuple[str, str]] = field(default_factory=set)
    #: In a run on the base, the files that it has opened in the change's tree.
    opened: set[Path] = field(default_factory=set)
    #: By test, how it is to run now. One without a mode has the backend, and gets no key.
    modes: Mapping[str, Mode] = field(default_factory=dict)
    #: Told of each result as it arrives.
    progress: Progress | None = None
    _ended: int = 0

    def start(self, target: Target, stop: Stop) -> PytestProcess:
        """For a caller that must see the collection before it can choose tests for `finish`."""
        return PytestProcess(target, self.journal, self._observe, stop)

    def run(self, target: Target, tests: list[str], stop: Stop) -> Problem | None:
        """One attempt at each of these tests. Those that get none simply have no entry."""
        return self.finish(self.start(target, stop), tests)

    def finish(self, process: PytestProcess, tests: list[str]) -> Problem | None:
        """The same, in a pytest that has been started."""
        while True:
            before = self._ended
            with process:
                process.run(tests, self.modes)
            if process.problem or process.stop.reason:
                return process.problem
            broke = process.deaths or process.status not in _DELIBERATE_ENDS
            if not (process.pending and broke and self._ended > before):
                break
            tests = list(process.pending)
            process = self.start(dataclasses.replace(process.target, describe=[]), process.stop)
        if process.pending:
            process.fail(f"pytest stopped early (exit code {process.status})")
        elif process.status not in (None, 0, 5) and not self._explains(process):
            process.fail(f"pytest failed (exit code {process.status}), but no test did")
        return process.problem

    def add(self, entry: events.Entry) -> None:
        """An attempt that another execution has made."""
        event = events.TestEnded(entry=entry)
        self.journal.write(event)
        self.entries.add(event)

    def _observe(self, event: events.Event) -> None:
        self.entries.add(event)
        if isinstance(event, events.TestEnded):
            self._ended += 1
            if self.progress:
                self.progress(event.entry)
        elif isinstance(event, events.EagerProgress) and self.progress:
            self.progress.eager_pass(event.pid, event.done)
        elif isinstance(event, events.Imported):
            self.origins.update(event.origins.items())
        elif isinstance(event, events.Opened):
            self.opened.add(Path(event.path))

    def _explains(self, process: PytestProcess) -> bool:
        """Whether the results account for pytest's failure, as opposed to a plugin's veto."""
        results = [*self.entries.results().values(), *map(merged, self.entries.aside.values())]
        failed = self.entries.broken_collectors or any(result.failures for result in results)
        return process.status in (1, 2) and bool(failed or process.deaths)
