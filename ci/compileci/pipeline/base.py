"""Ask the base commit about a shard's failures, with the same build, in a checkout of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from compileci.builds.staging import PACKAGE
from compileci.causes import known
from compileci.causes.known import KnownFailure
from compileci.common import console
from compileci.common.errors import SetupError, UsageError
from compileci.matrix import load
from compileci.matrix.cells import Cell
from compileci.matrix.schema import Device
from compileci.pipeline import retry
from compileci.pipeline.request import Request
from compileci.pipeline.targets import Targets, harness_options, variables
from compileci.project.project import Project, policy
from compileci.project.trees import Trees
from compileci.results.header import BaseAnswers, Policy, Problem
from compileci.results.journal import Journal
from compileci.results.outcomes import Result
from compileci.running.execute import Execution
from compileci.running.pytest_process import Target
from compileci.running.stop import Stop
from compileci.running.workspace import Workspace
from compileci.triage.evidence import new_breaks


def _doubtful(
    results: dict[str, Result], trunk: dict[str, Result], *, suite_edited: bool
) -> Iterator[str]:
    """Tests that did not fail, but may have a new graph break or be newly skipped."""
    for test, result in results.items():
        before = trunk.get(test)
        if result.status == "passed" and result.graphs and result.graphs.breaks:
            if before is None or before.status != "passed" or new_breaks(result, before):
                yield test
        elif result.status == "skipped" and suite_edited and before is None:
            yield test


class Base:
    """The base of one cell."""

    def __init__(self, request: Request, commit: str, cell: Cell) -> None:
        assert request.project.checkout
        self._request = request
        self._project = request.project
        self._checkout = request.project.checkout
        self._commit = commit
        self._cell = cell
        self._matrix = self._read_matrix()

    def about(
        self,
        head: Execution,
        entries: list[KnownFailure],
        targets: Targets,
        space: Workspace,
        stop: Stop,
    ) -> BaseAnswers:
        """Ask it about whatever in a shard's results may be new. Without any, nothing runs."""
        history, results = self._request.history, head.entries.results()
        trunk = next(history.runs(self._cell.name), None) if history else None
        edited = self._has_other_tests()
        tests = list(retry.unexpected(results, entries))
        tests += _doubtful(results, trunk.results if trunk else {}, suite_edited=edited)
        if (tests or edited) and not stop.reason:
            return self._ask(tests, targets, head.origins, space, stop)
        return BaseAnswers(commit=self._commit, policy=self._policy())

    def _policy(self) -> Policy | None:
        """Its matrix and known failures, or None if it has no matrix that can be read."""
        if self._matrix is None:
            return None
        entries = []
        for path in self._project.known_paths:
            if content := self._checkout.read(self._commit, path):
                with suppress(UsageError):
                    entries += known.parse("the base's known failures", content)
        return policy(self._matrix, self._cell, entries)

    def _has_other_tests(self) -> bool:
        """Whether the change touches the suites, so that tests may be gone or newly skipped."""
        paths = [suite.path for suite in self._project.suites]
        inside = [path for path in paths if path.is_relative_to(self._checkout.top)]
        theirs = (self._matrix or self._project.matrix).file.named_suites
        return theirs != self._project.matrix.file.named_suites or any(
            self._checkout.differs(self._commit, path) for path in inside
        )

    def _ask(
        self,
        tests: list[str],
        head: Targets,
        origins: set[tuple[str, str]],
        space: Workspace,
        stop: Stop,
    ) -> BaseAnswers:
        """Run these tests there. `origins` are the packages that the change's own run imported."""
        answers = BaseAnswers(commit=self._commit, policy=self._policy())
        console.say(
            f"asking the base {self._commit[:12]} about {console.count(len(tests), 'test')}"
        )
        try:
            return answers.model_copy(update=self._run(tests, head, origins, space, stop))
        except (SetupError, UsageError) as error:
            console.say(f"the base could not answer: {error}")
            problem = Problem(message=str(error), log=getattr(error, "log", ""))
            return answers.model_copy(update={"error": problem})

    def _read_matrix(self) -> load.Matrix | None:
        path = self._project.matrix.path.resolve()
        if not path.is_relative_to(self._checkout.top):
            return self._project.matrix  # the change cannot have touched it
        content = self._checkout.read(self._commit, path)
        try:
            return load.parse(path, content) if content else None
        except UsageError:
            return None

    def _run(
        self,
        tests: list[str],
        head: Targets,
        origins: set[tuple[str, str]],
        space: Workspace,
        stop: Stop,
    ) -> dict[str, Any]:
        trees = Trees(self._checkout.top, space.scratch.resolve() / "base")
        self._checkout.export(self._commit, trees.base)
        targets = self._targets(trees, head.first, origins, space)
        execution = Execution(Journal(space.scratch / "base.journal"))
        execution.journal.path.touch()
        problem = None
        for name, target in targets.by_suite.items():
            if stop.reason:
                break
            fewer = dataclasses.replace(target, workers=max(1, min(target.workers, len(tests))))
            with execution.start(fewer, stop) as process:
                if collected := process.collect():
                    targets.collected[name] = collected
                chosen = targets.with_siblings(targets.in_suite(name, tests))
                problem = execution.finish(process, chosen) or problem
        entries = [attempts[0] for attempts in execution.entries.attempts.values()]
        trees.prove(execution.origins, entries)
        if broken := execution.entries.broken_collectors:
            problem = Problem(message=f"{broken[0]['nodeid']} could not be collected there")
        elif stop.reason:
            problem = Problem(message=stop.reason)
        return {"tests": entries, "error": problem, "collected": None if problem else targets.tests}

    def _targets(
        self, trees: Trees, head: Target, origins: set[tuple[str, str]], space: Workspace
    ) -> Targets:
        """By the base's own matrix: a variable or a pattern of the change may be what breaks."""
        matrix = self._matrix or self._project.matrix
        suites = Project.suites_in(matrix, self._project.other_suite)
        request = dataclasses.replace(
            self._request, project=dataclasses.replace(self._project, matrix=matrix, suites=suites)
        )
        chosen = [
            (suite, arguments)
            for suite in request.project.suites_of(self._cell)
            if trees.moved(suite.path).exists()
            and (arguments := request.arguments_for(suite)) is not None
        ]
        if chosen and request.install:
            needs = request.project.needs([suite for suite, _ in chosen])
            space = space.with_project(dataclasses.replace(needs, home=trees.moved(needs.home)))
        device = matrix.file.devices.get(self._cell.device, Device())
        kind = self._project.matrix.file.devices[self._cell.device].type
        # A repository that holds compileci itself is judged with the base's own harness.
        package = trees.moved(PACKAGE) if trees.moved(PACKAGE / "harness").exists() else PACKAGE
        first = trees.import_roots(origins, head.env)
        return Targets(
            {
                suite.name: dataclasses.replace(
                    head,
                    python=space.active.python,
                    root=trees.moved(head.root),
                    env=space.variables(
                        variables(device.env, kind, suite.settings), package, first
                    ),
                    arguments=[
                        *harness_options(self._cell, kind, suite.settings),
                        *map(trees.moved_argument, arguments),
                    ],
                    timeout=request.timeout or suite.settings.timeout,
                    describe=[],
                    keeps_groups=bool(suite.settings.compile),
                )
                for suite, arguments in chosen
            }
        )
