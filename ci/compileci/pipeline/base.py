"""Ask the base commit about a shard's failures, with the same build, in a checkout of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from compileci.builds.environments import HARNESS
from compileci.causes import known
from compileci.common import console
from compileci.common.errors import SetupError, UsageError
from compileci.matrix import load
from compileci.matrix.cells import Cell
from compileci.pipeline.git import Checkout
from compileci.pipeline.project import Project, policy
from compileci.pipeline.trees import Trees
from compileci.results.header import BaseAnswers, Policy, Problem
from compileci.results.journal import Journal
from compileci.results.outcomes import Result
from compileci.running.execute import Execution, only
from compileci.running.launch import Target
from compileci.running.stop import Stop
from compileci.running.workspace import Workspace
from compileci.triage.evidence import new_breaks


def doubtful(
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


@dataclass
class Base:
    """The base of one cell."""

    project: Project
    checkout: Checkout
    commit: str
    cell: Cell

    def __post_init__(self) -> None:
        self._matrix = self._read_matrix()

    def policy(self) -> Policy | None:
        """Its matrix and known failures, or None if it has no matrix that can be read."""
        if self._matrix is None:
            return None
        content = self.checkout.read(self.commit, self.project.known_path)
        try:
            entries = known.parse("the base's known failures", content) if content else []
        except UsageError:
            entries = []
        return policy(self._matrix, self.cell, entries)

    def has_other_tests(self) -> bool:
        """Whether the change touches the suite, so that tests may be gone or newly skipped."""
        suite = self.project.suite
        return suite.is_relative_to(self.checkout.top) and self.checkout.differs(self.commit, suite)

    def ask(
        self,
        tests: list[str],
        head: Target,
        origins: set[tuple[str, str]],
        space: Workspace,
        stop: Stop,
    ) -> BaseAnswers:
        """Run these tests there. `origins` are the packages that the change's own run imported."""
        answers = BaseAnswers(commit=self.commit, policy=self.policy())
        console.say(f"asking the base {self.commit[:12]} about {console.count(len(tests), 'test')}")
        try:
            return answers.model_copy(update=self._run(tests, head, origins, space, stop))
        except SetupError as error:
            console.say(f"the base could not answer: {error}")
            return answers.model_copy(update={"error": Problem(message=str(error), log=error.log)})

    def _read_matrix(self) -> load.Matrix | None:
        path = self.project.matrix.path.resolve()
        if not path.is_relative_to(self.checkout.top):
            return self.project.matrix  # the change cannot have touched it
        content = self.checkout.read(self.commit, path)
        try:
            return load.parse(path, content) if content else None
        except UsageError:
            return None

    def _run(
        self,
        tests: list[str],
        head: Target,
        origins: set[tuple[str, str]],
        space: Workspace,
        stop: Stop,
    ) -> dict[str, Any]:
        trees = Trees(self.checkout.top, space.scratch.resolve() / "base")
        self.checkout.export(self.commit, trees.base)
        if not trees.moved(self.project.suite).exists():
            return {"collected": []}
        # A variable that the change sets, or its edit of the harness, may be what breaks the test.
        devices = (self._matrix or self.project.matrix).file.devices
        device_env = devices[self.cell.device].env if self.cell.device in devices else {}
        harness = trees.moved(HARNESS) if trees.moved(HARNESS).exists() else HARNESS
        target = dataclasses.replace(
            head,
            root=trees.moved(head.root),
            env=space.variables(device_env, harness, trees.import_roots(origins, head.env)),
            arguments=[trees.moved_argument(argument) for argument in head.arguments],
            workers=max(1, min(head.workers, len(tests))),
            describe=[],
        )
        execution = Execution(Journal(space.scratch / "base.journal"))
        execution.journal.path.touch()
        collected: list[str] = []

        def choose(found: list[str], facts: dict[str, Any] | None) -> list[str]:
            collected.extend(found)
            return only(tests)(found, facts)

        problem = execution.run(target, choose, stop)
        entries = [attempts[0] for attempts in execution.entries.attempts.values()]
        trees.prove(execution.origins, entries)
        if broken := [c for c in execution.entries.collectors.values() if c["outcome"] == "failed"]:
            problem = Problem(message=f"{broken[0]['nodeid']} could not be collected there")
        elif stop.reason:
            problem = Problem(message=stop.reason)
        return {"tests": entries, "error": problem, "collected": None if problem else collected}
