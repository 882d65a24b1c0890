"""The options of `compileci run`, and the shards that they select."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from compileci.builds.overlay import ProjectRequirements
from compileci.builds.resolve import Resolver
from compileci.common import pytest_args
from compileci.common.errors import SetupError
from compileci.common.pytest_args import Argument
from compileci.matrix.cells import Cell
from compileci.project.project import LocatedSuite, Project
from compileci.protocol.requests import Question
from compileci.results.header import Fallback
from compileci.results.history import History
from compileci.results.plan import Build, Plan
from compileci.results.writing import report_path
from compileci.running.fork_servers import ForkServers


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of a run. docs/reference/commands.md describes them."""

    project: Project
    out: Path = Path("reports")
    torch: str | None = None
    pins: dict[str, str] = field(default_factory=dict)
    python: Path | None = None
    shard: tuple[int, int] | None = None
    plan: Plan | None = None
    history: History | None = None
    #: The base, as a full hash.
    against: str | None = None
    timeout: float | None = None
    deadline: float | None = None
    workers: int | None = None
    resume: bool = False
    #: Leave out the backend for the test groups whose graphs and inputs it has passed before.
    affected: bool = False
    #: About how long each shard may compile the calls of existing tests. None is no limit.
    minutes: float | None = None
    #: The tests whose groups no time limit leaves out.
    required_tests: frozenset[str] = frozenset()
    fallback: bool = True
    pytest_args: list[str] = field(default_factory=list)
    #: Whether to install the matrix's `project` and `requirements`.
    install: bool = True
    retry: bool = True
    #: Set by `bisect` and its like, which skip the self-test to see how a broken build fails.
    is_about_one_test: bool = False
    #: Say nothing of the tests' progress.
    quiet: bool = False
    #: The build will soon be removed again, so uv must not keep its wheels.
    transient: bool = False
    #: What `graphs`, `blame` or `repro` asks of the harness.
    question: Question | None = None
    #: Environment variables that override all others in the test processes.
    env: dict[str, str] = field(default_factory=dict)
    resolver: Resolver = field(default_factory=Resolver)
    #: The fork servers of a caller that has more runs to make. By default the run starts its own.
    servers: ForkServers | None = None

    @property
    def local_history(self) -> History:
        """Return the history of the runs completed in `out`.

        That history gives timings, and is never evidence.
        """
        return History(self.out / ".timings", by_commit=False)

    @property
    def selection(self) -> list[str]:
        """Return pytest's arguments: the matrix's for the plan's event, then the user's."""
        if self.plan is None:
            return list(self.pytest_args)
        planned = self.project.matrix.pytest_args_for(self.plan.event, self.plan.day)
        return [*planned, *self.pytest_args]

    @property
    def arguments(self) -> list[Argument]:
        """Return the selection, parsed. A path names tests only if it is inside a suite."""

        def names_tests(word: str) -> bool:
            path = self._path_in(word)
            is_tests = os.path.isdir(path) or path.suffix == ".py"  # noqa: PTH112 - for any word
            return is_tests and any(suite.contains(path) for suite in self.project.suites)

        return pytest_args.parse(self.selection, names_tests)

    def arguments_for(self, suite: LocatedSuite) -> list[str] | None:
        """Return pytest's arguments for a suite, or None if they name only other suites' tests."""
        arguments = self.arguments
        named = [argument for argument in arguments if argument.names_tests]
        if not named:
            return [str(suite.path), *self.selection]
        foreign = [each for each in named if not suite.contains(self._path_in(each.words[0]))]
        if foreign == named:
            return None
        return pytest_args.to_words(each for each in arguments if each not in foreign)

    def requirements_for(
        self, cell: Cell, suites: list[LocatedSuite]
    ) -> ProjectRequirements | None:
        """Return what to install over the build, if anything. A kind's packages always count."""
        matrix, of_the_kind = self.project.matrix, list(cell.config.traits.packages)
        home = matrix.path.parent.resolve()
        if not self.install:
            return ProjectRequirements(home, None, of_the_kind) if of_the_kind else None
        listed = [line for suite in suites for line in suite.settings.requirements]
        return ProjectRequirements(home, matrix.file.project, listed + of_the_kind)

    def suites_of(self, cell: Cell) -> list[LocatedSuite]:
        """Return the suites that the cell runs and the selection does not rule out."""
        suites = self.project.suites_of(cell)
        return [suite for suite in suites if self.arguments_for(suite) is not None]

    def _path_in(self, word: str) -> Path:
        return self.project.root / word.partition("::")[0]


@dataclass(frozen=True, kw_only=True)
class ShardSpec:
    """One shard of one cell, with the build that it runs on."""

    cell: Cell
    #: The build, the error if its label could not be resolved, or None with --python.
    build: Build | SetupError | None
    fallback: Fallback | None = None
    shard: int = 1
    shards: int = 1
    #: The seconds of each test, as the plan has pinned them. None without a plan.
    timings: dict[str, float] | None = None

    def report(self, out: Path) -> Path:
        """Return the path of the shard's report in an output folder."""
        return report_path(out, self.cell.name, self.shard, self.shards)
