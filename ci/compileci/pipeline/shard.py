"""Run one shard and keep its report true at every moment."""

from __future__ import annotations

import json
import os
import time
from contextlib import ExitStack
from typing import Any

from compileci.builds import environments
from compileci.builds.environments import HARNESS
from compileci.causes.known import KnownFailure
from compileci.common import console, files
from compileci.common.errors import SetupError, UsageError
from compileci.matrix.schema import Device
from compileci.pipeline import folder, loaded, planning, retry
from compileci.pipeline.base import Base, doubtful
from compileci.pipeline.project import Tests
from compileci.pipeline.request import Job, Request
from compileci.pipeline.targets import Targets, harness_options, variables
from compileci.results import journal, writing
from compileci.results.header import BaseAnswers, Header, Problem
from compileci.running import machine
from compileci.running.execute import Execution, only
from compileci.running.launch import Target
from compileci.running.progress import Progress
from compileci.running.stop import Stop
from compileci.running.workspace import Workspace, workspace
from compileci.sharding import split, timings
from compileci.sharding.families import family, split_keeping


class Shard:
    """Creating one replaces the shard's old report, so that nothing stale passes for its own."""

    def __init__(
        self, request: Request, job: Job, header: Header, known: list[KnownFailure]
    ) -> None:
        self._request = request
        self._job = job
        self._header = header
        self._known = known
        self._began = time.monotonic()
        self.path = job.report(request.out)
        self._execution = Execution(journal.Journal(journal.beside(self.path)))
        self._earlier = folder.earlier_attempt(self.path) if request.resume else None
        if self._earlier:  # kept on disk until it is known whether they can be used
            earlier, entries, seconds = self._earlier
            earlier.state = "cancelled"
            writing.write(self.path, writing.document(earlier, entries, "", seconds))
        else:
            self._write()
        self._execution.journal.path.write_bytes(b"")
        self.path.with_suffix(".log").open("ab" if self._earlier else "wb").close()

    def run(self, stop: Stop) -> None:
        """Install, run, retry and ask the base. Whatever happens, a report is left."""
        self._began = time.monotonic()
        stop = stop.within(self._request.deadline)
        problem = mistake = None
        try:
            with ExitStack() as resources:
                if not stop.reason:
                    with stop.catching_signals(at_once=True):
                        space = self._set_up(resources)
                    problem = self._test(space, stop)
        except SetupError as error:
            problem = Problem(message=str(error), log=error.log)
        except UsageError as error:
            problem, mistake = Problem(message=str(error)), error
        except OSError as error:
            problem = Problem(message="the shard could not go on", log=str(error))
        except KeyboardInterrupt:
            pass  # `stop` has the reason
        header, entries = self._header, self._execution.entries
        unfinished = header.plan is None or any(t not in entries.attempts for t in header.own_tests)
        reason = stop.reason if unfinished or stop.signals else None
        header.state = "cancelled" if reason else "finished"
        header.problems += filter(None, [problem, Problem(message=reason) if reason else None])
        if self._earlier and header.plan is None:  # a failed attempt to resume loses nothing
            header.planned, header.plan = self._earlier[0].planned, self._earlier[0].plan
            header.build, self._execution.entries = self._earlier[0].build, self._earlier[1]
        self._write()
        self._execution.journal.path.unlink(missing_ok=True)
        if mistake:
            raise mistake

    def _set_up(self, resources: ExitStack) -> Workspace:
        request, job = self._request, self._job
        if isinstance(job.build, SetupError):
            raise job.build
        compiler = None
        if job.cell.backend == "inductor":
            compiler = machine.compiler({**os.environ, **self._device.env})
        if request.python:
            opened = environments.existing(request.python, request.project.matrix.file.packages)
        else:
            assert job.build
            opened = environments.managed(job.build, transient=request.transient)
        environment = resources.enter_context(opened)
        planning.check_requirement(job.cell, environment.build)
        self._header.machine["compiler"] = compiler
        self._header.options = loaded.build_options(environment) + self._header.options
        space = resources.enter_context(workspace(environment, compiler))
        return space.with_project(request.project.needs(self._suites)) if request.install else space

    @property
    def _device(self) -> Device:
        return self._request.project.matrix.file.devices[self._job.cell.device]

    @property
    def _suites(self) -> list[Tests]:
        suites = self._request.project.suites_of(self._job.cell)
        return [suite for suite in suites if self._request.arguments_for(suite) is not None]

    def _test(self, space: Workspace, stop: Stop) -> Problem | None:
        if not self._suites:
            raise UsageError(f"the matrix keeps these tests out of {self._job.cell.name}")
        execution = self._execution
        targets = Targets({suite.name: self._target(space, suite) for suite in self._suites})
        self._began = time.monotonic()
        problem = self._first_attempts(targets, space, stop)
        execution.on_result = lambda _entry: None
        if self._job.cell.backend == "inductor":
            space.note_compiled(self._binaries, execution.entries.attempts)
        if self._request.retry:
            budget = self._request.project.matrix.file.retry
            retry.retry(execution, targets, self._known, budget, stop)
        if self._request.against and self._header.plan:
            self._header.base = self._ask_base(self._request.against, targets, space, stop)
        return problem

    def _first_attempts(self, targets: Targets, space: Workspace, stop: Stop) -> Problem | None:
        """The split needs every suite's tests, so the later suites are collected beforehand."""
        first, *later = targets.by_suite
        for name in later:
            if (problem := targets.collect(name, self._execution, stop)) or stop.reason:
                return problem
        order: list[str] = []

        def choose(tests: list[str], facts: dict[str, Any] | None) -> list[str]:
            targets.collected[first] = tests
            loaded.note(self._header, space.active, facts or {})
            order.extend(self._choose(space, targets))
            return only(order)(tests, facts)

        problem = self._execution.run(targets.by_suite[first], choose, stop)
        own = set(targets.collected.get(first, ()))
        for target, tests in targets.of([test for test in order if test not in own]):
            if not stop.reason:
                problem = self._execution.run(target, only(tests), stop) or problem
        return problem

    @property
    def _binaries(self) -> str:
        """A fullgraph cell generates the same code as its twin."""
        cell = self._job.cell
        return f"{cell.shapes}-{cell.device}"

    def _target(self, space: Workspace, suite: Tests) -> Target:
        request, device = self._request, self._device
        return Target(
            python=space.active.python,
            root=request.project.root,
            env=space.variables(variables(device.env, device.type, suite.settings), HARNESS)
            | request.env,
            arguments=[
                *harness_options(self._job.cell, device.type, suite.settings),
                *[f"--compileci-probe={json.dumps(request.probe)}"] * bool(request.probe),
                *(request.arguments_for(suite) or ()),
            ],
            workers=request.workers or machine.worker_count(),
            timeout=request.timeout or suite.settings.timeout,
            scratch=space.scratch,
            log=self.path.with_suffix(".log"),
            describe=list(space.active.build.packages),
            keeps_families=bool(suite.settings.compile),
        )

    def _choose(self, space: Workspace, targets: Targets) -> list[str]:
        """Called with the collection: fix the plan, and say what to run."""
        request, job, header = self._request, self._job, self._header
        tests, workers = targets.tests, next(iter(targets.by_suite.values())).workers
        pinned = job.timings
        if pinned is None:
            pinned = planning.cell_timings(
                request.project.matrix, job.cell, request.history or request.learned
            )
        measured = timings.lookup(set(tests), pinned)
        seconds: dict[str, float] = {}
        for suite in self._suites:
            seconds |= timings.estimates(
                targets.collected[suite.name], measured, suite.settings.times
            )
        self._plan(tests, seconds, targets.together)
        header.watched = sorted(self._execution.watched)
        header.families = sorted(
            {family(test) for test in targets.together if family(test) != test}
        )
        attempts = self._execution.entries.attempts
        order = targets.with_siblings(
            self._in_order([t for t in header.own_tests if t not in attempts])
        )
        for test in order:  # a resumed family starts from its first case
            attempts.pop(test, None)
        header.machine["workers"] = workers
        header.warm = (
            sorted(space.compiled_before(self._binaries).intersection(order))
            if job.cell.backend == "inductor"
            else []
        )
        if measured:
            header.predicted_seconds = split.predict(
                [seconds[t] for t in header.own_tests], workers
            )
        if not tests and not self._execution.entries.collectors:
            header.problems.append(Problem(message="no test was selected"))
        self._write()
        if not request.quiet:
            console.say(
                f"  {len(order)} of {console.count(len(tests), 'test')} to run, {len(measured)} "
                f"with a measured time; {console.count(workers, 'worker')}; {header.build}"
            )
            self._execution.on_result = Progress({test: seconds[test] for test in order})
        return order

    def _plan(self, tests: list[str], seconds: dict[str, float], together: set[str]) -> None:
        """Split the tests, unless an earlier shard or attempt has split the very same ones."""
        header = self._header
        build = header.build.key if header.build else None
        same = (
            header.cell,
            header.commit,
            header.changes,
            header.run_plan,
            build,
            header.pytest_args,
        )
        others = list(folder.siblings(self.path))
        earlier = [self._earlier[0]] if self._earlier else []
        for other in [*earlier, *(found for _, found in others)]:
            same_tests = sorted(test for shard in other.planned for test in shard) == tests
            if (
                same_tests
                and other.shards == header.shards
                and other.plan == files.digest(same, other.planned)
            ):
                header.planned = other.planned
                break
        else:
            header.planned = split_keeping(seconds, header.shards, together)
        header.plan = files.digest(same, header.planned)
        for path, other in others:
            if other.shards != header.shards or other.plan not in (None, header.plan):
                folder.discard(path)
        if self._earlier and self._earlier[0].plan == header.plan:
            self._execution.entries.attempts |= self._earlier[1].attempts
            self._began -= self._earlier[2]
            if not self._earlier[0].not_run:  # nothing runs again, so nothing would mend these
                header.problems += [p for p in self._earlier[0].problems if not p.is_cancellation]
        elif self._request.resume:
            console.say(
                "  nothing to resume: no earlier results have this code, build and selection"
            )

    def _in_order(self, longest_first: list[str]) -> list[str]:
        """What failed last time goes first, so that the answer to "did I fix it?" comes early."""
        last = next(self._request.learned.runs(self._job.cell.name), None)
        if last is None and self._request.history:
            last = next(self._request.history.runs(self._job.cell.name), None)
        failed = retry.unexpected(last.results, self._known) if last else {}
        return sorted(longest_first, key=lambda test: test not in failed)

    def _ask_base(self, commit: str, targets: Targets, space: Workspace, stop: Stop) -> BaseAnswers:
        history = self._request.history
        base = Base(self._request, commit, self._job.cell)
        results = retry.results_of(self._execution.entries)
        trunk = next(history.runs(self._job.cell.name), None) if history else None
        edited = base.has_other_tests()
        tests = list(retry.unexpected(results, self._known))
        tests += doubtful(results, trunk.results if trunk else {}, suite_edited=edited)
        if (tests or edited) and not stop.reason:
            return base.ask(tests, targets, self._execution.origins, space, stop)
        return BaseAnswers(commit=commit, policy=base.policy())

    def _write(self) -> None:
        seconds = time.monotonic() - self._began
        root = str(self._request.project.root)
        writing.write(
            self.path, writing.document(self._header, self._execution.entries, root, seconds)
        )
