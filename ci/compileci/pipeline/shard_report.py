"""Keeps a shard's report true at every moment. No other code changes the header."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from compileci.pipeline.output_folder import EarlierAttempt
from compileci.pipeline.shard_plan import ShardPlan
from compileci.protocol.events import BuildFacts
from compileci.results import journal, writing
from compileci.results.backend_work import KEY, BackendWork
from compileci.results.diffs import Rewrite
from compileci.results.header import (
    BaseAnswers,
    Carrying,
    Header,
    InstalledBuild,
    Problem,
    Rerun,
    TimeLimit,
)
from compileci.results.writing import Entries
from compileci.running.stop import Stop


class ShardReport:
    """The report of a running shard, with its journal and log.

    Creating one replaces the shard's old report, so that stale results never pass for this run's.
    """

    def __init__(
        self, path: Path, header: Header, root: Path, earlier: EarlierAttempt | None
    ) -> None:
        self.path = path
        self.log = path.with_suffix(".log")
        self.journal = journal.Journal(journal.journal_path(path))
        self.entries = Entries()
        #: The attempt that `--resume` may go on from.
        self.earlier = earlier
        self._header = header
        self._root = root
        self._backend_work: BackendWork | None = None
        self._began = time.monotonic()
        if earlier:  # kept on disk until it is known whether it can be used
            stopped = earlier.header.model_copy(update={"state": "cancelled"})
            writing.write(path, writing.build_report(stopped, earlier.entries, "", earlier.seconds))
        else:
            self._write()
        self.journal.path.write_bytes(b"")
        self.log.open("ab" if self.earlier else "wb").close()

    @property
    def header(self) -> Header:
        """Return the header as it is now. Each update replaces it with a new object."""
        return self._header

    def start_clock(self) -> None:
        """Count the report's duration from now."""
        self._began = time.monotonic()

    def note_environment(self, compiler: str | None, features: str, options: list[str]) -> None:
        """Note the C++ compiler, the processor's features, and the options for this build."""
        machine = self._header.machine | {"compiler": compiler, "cpu_features": features}
        self._update(machine=machine, options=options + self._header.options)

    def note_rerun(self, rerun: Rerun) -> None:
        """Note how to run one of the tests again on another machine."""
        self._update(rerun=rerun)

    def note_build(self, build: InstalledBuild, facts: BuildFacts) -> None:
        """Note the build that the tests have loaded, and the hardware that it has found."""
        machine = {"cpu_capability": facts.cpu_capability, "gpu": facts.gpu}
        machine |= {"tf32": facts.tf32} if facts.tf32 else {}
        machine |= {"runtime": facts.runtime} if facts.runtime else {}
        self._update(build=build, machine=self._header.machine | machine)

    def note_imported(self, digest: str) -> None:
        """Note the digest of the code that the tests have imported."""
        self._update(imported=digest)

    def note_subjects(self, places: dict[str, str], modules: dict[str, bool]) -> None:
        """Add the subjects that have been found, and the modules that have been imported."""
        before = self._header
        imported = {name: True for name, is_imported in before.modules.items() if is_imported}
        places = before.places | places
        self._update(watched=sorted(places), places=places, modules=modules | imported)

    def note_plan(self, plan: ShardPlan) -> None:
        """Take over what a resumed attempt got done, and put the plan on disk."""
        if plan.resumes and (earlier := self.earlier):
            to_run = set(plan.order)  # a test group starts again from its first case
            done = earlier.entries.attempts
            self.entries.attempts |= {test: done[test] for test in done if test not in to_run}
            self._began -= earlier.seconds
            self.note_subjects(earlier.header.places, self._header.modules | earlier.header.modules)
            if not earlier.header.not_run:  # nothing runs again, so nothing would mend these
                for problem in earlier.header.problems:
                    if problem.kind != "cancelled":
                        self.add_problem(problem)
        is_first_shard = self._header.shard == 1
        self._update(
            plan=plan.hash,
            planned=plan.split,
            predicted_seconds=plan.predicted_seconds,
            deselected=plan.deselected if is_first_shard and not self._header.pytest_args else [],
            warm=plan.warm,
            families=plan.families,
            groups=plan.groups,
            machine=self._header.machine | {"workers": plan.workers},
        )
        self._write()

    def note_carrying(self, carrying: Carrying | None, why_none: str | None) -> None:
        """Note what `--affected` has carried over."""
        self._update(carrying=carrying, why_none_carried=why_none)

    def note_time_limit(self, limit: TimeLimit) -> None:
        self._update(time_limit=limit)

    def note_backend_work(self, work: BackendWork | None) -> None:
        """Keep the records that later runs may carry over."""
        self._backend_work = work

    def note_base(self, answers: BaseAnswers) -> None:
        """Note what the base did with the same build."""
        self._update(base=answers)

    def note_rewrites(self, rewrites: list[Rewrite]) -> None:
        self._update(rewrites=rewrites)

    def note_changes(self, touched: list[str], lines: dict[str, dict[str, list[str]]]) -> None:
        """Note the touched subjects, and the changed lines that findings have run."""
        self._update(touched=touched, changed_lines=lines)

    def note_source(self, source: dict[str, str]) -> None:
        self._update(source=source)

    def note_missing(self, sentence: str) -> None:
        """Note what the matrix must add so that the tests can be collected."""
        self._update(missing=[*self._header.missing, sentence])

    def add_problem(self, problem: Problem | None) -> None:
        """Note a problem that makes the shard incomplete. None and repeats are ignored."""
        if problem and problem not in self._header.problems:
            self._update(problems=[*self._header.problems, problem])

    def finish(self, stop: Stop) -> None:
        """Write the last state, and delete the journal."""
        header = self._header
        unfinished = header.plan is None or self.entries.without_attempt(header.own_tests)
        if stop.reason and (unfinished or stop.signals):
            self.add_problem(
                Problem(message=stop.reason, kind="cancelled" if stop.signals else "error")
            )
            self._update(state="cancelled")
        else:
            self._update(state="finished")
        if self.earlier and header.plan is None:  # a failed attempt to resume loses nothing
            before, self.entries = self.earlier.header, self.earlier.entries
            self._update(planned=before.planned, plan=before.plan, build=before.build)
            self._update(imported=before.imported)
        self._write()
        self.journal.path.unlink(missing_ok=True)

    def _update(self, **fields: Any) -> None:
        self._header = self._header.model_copy(update=fields)

    def _write(self) -> None:
        seconds = time.monotonic() - self._began
        document = writing.build_report(self._header, self.entries, str(self._root), seconds)
        if self._backend_work:
            document[KEY] = self._backend_work.model_dump(exclude_defaults=True)
        writing.write(self.path, document)
