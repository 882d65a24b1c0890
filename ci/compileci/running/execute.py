"""Run chosen tests to the end, starting pytest again for as long as that gets further."""

from __future__ import annotations

import dataclasses
import math
import os
import tempfile
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compileci.common import console
from compileci.protocol import events
from compileci.protocol.keys import Mode
from compileci.results.header import Problem
from compileci.results.journal import Journal
from compileci.results.outcomes import merge_attempts, result_of
from compileci.results.writing import Entries
from compileci.running.neighbour_rerun import NeighbourRerun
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
    #: See `Header.places` and `Header.modules`.
    places: dict[str, str] = field(default_factory=dict)
    modules: dict[str, bool] = field(default_factory=dict)
    #: The tests that have had an effect beyond their temporary files.
    with_effects: set[str] = field(default_factory=set)
    #: Names the folder of `LaunchSettings.first_runs`.
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    #: By process id, the tests that a worker has run, in order.
    sequences: dict[int, list[str]] = field(default_factory=dict)
    _groups: dict[str, str] = field(default_factory=dict)
    #: The attempts that are no results yet; see `Metadata.compileci_astray`.
    _astray: dict[str, events.Entry] = field(default_factory=dict)
    _result_count: int = 0

    def start(self, target: PytestTarget, stop: Stop) -> PytestProcess:
        """Return a pytest for a caller that chooses the tests for `finish` from the collection."""
        (first_runs := target.scratch / self.name).mkdir(exist_ok=True)
        return PytestProcess(target, self.journal, self._observe, stop, first_runs)

    def run(self, target: PytestTarget, tests: list[str], stop: Stop) -> Problem | None:
        """Make one attempt at each of these tests, and return the problem if there is one.

        A test that gets no attempt simply has no entry.
        """
        return self.finish(self.start(target, stop), tests)

    def finish(self, process: PytestProcess, tests: list[str]) -> Problem | None:
        """Do as `run` does, beginning with a pytest that `start` has returned."""
        earlier = set(self.sequences)
        problem = self._attempt(process, tests)
        astray, self._astray = self._astray, {}
        workers = [tests for pid, tests in self.sequences.items() if pid not in earlier]
        stop = process.stop.with_allowance(math.inf)  # or such a test would never get a result
        found = self.rerun_after_neighbours(process.target, astray, workers, stop)
        for test, entry in astray.items():
            has_a_fault = entry["metadata"].pop("compileci_astray")
            if test in found:
                # A fault that has shown stays, even if it does not show again.
                again = result_of(found[test])
                is_gone = has_a_fault and (again.fails_eagerly or not again.failures)
                attempts = [entry, found[test]] if is_gone else [found[test]]
            else:
                attempts = [entry] if has_a_fault or not stop.reason else []
            for each in attempts:
                self.add(each)
                if self.progress:
                    self.progress(each)
        return problem

    def rerun_after_neighbours(
        self,
        target: PytestTarget,
        attempts: Mapping[str, events.Entry],
        sequences: list[list[str]],
        stop: Stop,
    ) -> dict[str, events.Entry]:
        """Return new attempts in place of these, made after the tests before them.

        Those are in the first of the `sequences` that has the test. Nothing is recorded.
        """
        if attempts and not stop.reason:
            count = console.count(len(attempts), "test")
            console.say(f"  running {count} again, after the tests that came before")
        target = dataclasses.replace(
            target, workers=1, describe=[], runs_all_twice=True, needless_files=[]
        )

        def run(tests: list[str], plain: Collection[str]) -> dict[str, events.Entry]:
            modes = {**self.modes, **dict.fromkeys(plain, "plain")}
            return self._attempt_aside(target, tests, modes, stop) if not stop.reason else {}

        compiled = {*self.entries.attempts, *self.modes}
        rerun = NeighbourRerun(run, attempts, self._groups, self.with_effects, compiled)
        return rerun.in_sequences(sequences)

    def fork(self, journal: Path) -> Execution:
        """Return an execution in the same checkout, whose results do not count for this one."""
        return Execution(Journal(journal), origins=self.origins, opened=self.opened, name=self.name)

    def _attempt_aside(
        self, target: PytestTarget, tests: list[str], modes: Mapping[str, Any], stop: Stop
    ) -> dict[str, events.Entry]:
        with tempfile.NamedTemporaryFile(dir=target.scratch) as file:
            other = self.fork(Path(file.name))
            other.modes = modes
            other._attempt(other.start(target, stop), tests)
        for entry in other._astray.values():
            del entry["metadata"]["compileci_astray"]
        made = other.entries.attempts | other.entries.aside
        return {test: attempts[-1] for test, attempts in made.items()} | other._astray

    def _attempt(self, process: PytestProcess, tests: list[str]) -> Problem | None:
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
            test, metadata = event.entry["nodeid"], event.entry.get("metadata", {})
            if event.pid != os.getpid():
                self.sequences.setdefault(event.pid, []).append(test)
            if "compileci_effects" in metadata:
                self.with_effects.add(test)
            if "compileci_astray" in metadata:
                self._astray[test] = event.entry
            elif self.progress:
                self.progress(event.entry)
        elif isinstance(event, events.SubjectsFound):
            self.places |= event.places
            self.modules |= {
                m: is_in or self.modules.get(m, False) for m, is_in in event.modules.items()
            }
        elif isinstance(event, events.Collected):
            self._groups |= event.groups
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
            *map(result_of, self._astray.values()),
        ]
        failed = self.entries.broken_collectors or any(result.failures for result in results)
        return process.status in (1, 2) and bool(failed or process.deaths)
