"""Check the base commit out, and run tests there with the build of the change."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compileci.common import console
from compileci.common.errors import SetupError, UsageError
from compileci.matrix import load
from compileci.matrix.cells import Cell
from compileci.matrix.schema import Device
from compileci.pipeline import neighbours, survey
from compileci.pipeline.base_harness import package_for_base
from compileci.pipeline.base_tests import BaseTestQuery
from compileci.pipeline.request import Request
from compileci.pipeline.targets import Targets, harness_options, matrix_variables
from compileci.project.trees import Trees
from compileci.results import subjects
from compileci.results.header import Problem
from compileci.results.journal import Journal
from compileci.results.outcomes import result_of
from compileci.running.execute import Execution
from compileci.running.progress import Progress
from compileci.running.pytest_process import PytestProcess, PytestTarget
from compileci.running.stop import Stop
from compileci.running.workspace import Workspace

#: The base shows its progress if it runs more tests than this.
_FEW_TESTS = 20


class BaseRunner:
    """Runs one cell's tests on the base commit, in a checkout of its own."""

    def __init__(self, request: Request, commit: str, cell: Cell) -> None:
        assert request.project.checkout
        self._request = request
        self._project = request.project
        self._checkout = request.project.checkout
        self._commit = commit
        self._cell = cell
        self.matrix = self._read_matrix()

    def check_out(
        self,
        head: Targets,
        origins: set[tuple[str, str]],
        space: Workspace,
        borrowed: Sequence[Path] = (),
    ) -> tuple[Trees, Targets]:
        """Copy and install the base, with the change's version of the `borrowed` files.

        `origins` are the packages that the change imported.
        """
        # With an `__init__.py` at the top, pytest imports the folder itself, by its name.
        top = self._checkout.top
        trees = Trees(top, space.scratch.resolve() / "base" / top.name)
        self._checkout.export(self._commit, trees.base)
        trees.mend_links()
        trees.copy_to_base(borrowed)
        return trees, self._make_targets(trees, head.first, origins, space)

    def ask(
        self,
        question: BaseTestQuery,
        head: Targets,
        origins: set[tuple[str, str]],
        space: Workspace,
        stop: Stop,
    ) -> dict[str, Any]:
        """Run the base, and return fields of `BaseAnswers`, with an error if it cannot run."""
        work = "listing its tests"
        if question.wants_its_share:
            work = "running its tests, to compare failures, graph breaks, recompiles and coverage"
        elif question.tests:
            work = f"running {console.count(len(set(question.tests)), 'test')}"
        console.say(f"on the base {self._commit[:12]}: {work}")
        try:
            return self._run_tests(question, head, origins, space, stop)
        except (SetupError, UsageError) as error:
            console.say(f"the base could not be tested: {error}")
            return {"error": Problem(message=str(error), log=getattr(error, "log", ""))}

    def _read_matrix(self) -> load.Matrix | None:
        """Return the base's matrix, or None if it has none that can be read."""
        path = self._project.matrix.path.resolve()
        if not path.is_relative_to(self._checkout.top):
            return self._project.matrix  # the change cannot have touched it
        content = self._checkout.read(self._commit, path)
        if not (content or path.exists()):
            return self._project.matrix  # it is a guess, which holds for both
        try:
            return load.parse(path, content) if content else None
        except UsageError:
            return None

    def _run_tests(
        self,
        question: BaseTestQuery,
        head: Targets,
        origins: set[tuple[str, str]],
        space: Workspace,
        stop: Stop,
    ) -> dict[str, Any]:
        """Run the question's tests, prove whose code ran, and return fields of `BaseAnswers`."""
        trees, targets = self.check_out(head, origins, space)
        execution = Execution(Journal(space.scratch / "base.journal"))
        execution.journal.path.touch()
        run = self._run_under_a_limit if question.results_of_the_change else self._run_chosen
        asked, problem = run(question, targets, execution, stop)
        if not problem:
            _rerun_stopped_tests(question, targets, execution, stop)
        by_test = {test: attempts[0] for test, attempts in execution.entries.attempts.items()}
        for sequence in question.sequences:
            again = neighbours.replay(sequence, targets, execution, stop)
            by_test |= {e["nodeid"]: e for e in again if e["nodeid"] in question.by_order}
        entries = list(by_test.values())
        trees.check_base_was_imported(execution.origins, entries)
        trees.check_change_was_not_read(
            execution.opened, self._checkout.changed_since(self._commit)
        )
        if broken := execution.entries.broken_collectors:
            problem = Problem(message=f"{broken[0]['nodeid']} could not be collected there")
        elif stop.reason:
            problem = Problem(message=stop.reason)
        elif not problem and (lacking := execution.entries.without_attempt(asked)):
            problem = Problem(message=f"{lacking[0]} has no result there")
        found: dict[str, Any] = {
            "tests": entries,
            "error": problem,
            "collected": None if problem else targets.tests,
            "watched": sorted(execution.places),
            "test_files": self._project.with_matrix(
                self.matrix or self._project.matrix
            ).digest_test_files(trees.to_base),
        }
        if not problem and (
            question.wants_its_share or question.wants_the_lost or question.results_of_the_change
        ):
            found["subjects"] = subjects.compiled_subjects(execution.entries.results())
        return found

    def _run_chosen(
        self, question: BaseTestQuery, targets: Targets, execution: Execution, stop: Stop
    ) -> tuple[list[str], Problem | None]:
        """Collect each suite, run the question's tests, and return those with any problem."""
        problem, asked = None, []
        for name, target in targets.by_suite.items():
            if stop.reason:
                break
            most = target.workers if question.wants_its_share else max(1, len(question.tests))
            fewer = dataclasses.replace(target, workers=min(target.workers, most))
            with execution.start(fewer, stop) as process:
                chosen = targets.with_siblings(
                    question.select_tests(_collect(name, process, targets))
                )
                asked += chosen
                self._show_progress(execution, chosen, fewer.workers)
                problem = execution.finish(process, chosen) or problem
        return asked, problem

    def _run_under_a_limit(
        self, question: BaseTestQuery, targets: Targets, execution: Execution, stop: Stop
    ) -> tuple[list[str], Problem | None]:
        """Do as `_run_chosen` does, but begin with a survey, and compile only what is in doubt."""
        problem, asked, to_compile = None, [], []
        for name, target in targets.by_suite.items():
            if stop.reason:
                break
            (no_changes := target.scratch / "no-changes.json").write_text("{}")
            surveying = survey.with_changes(target, no_changes, is_a_survey=True)
            with execution.start(surveying if target.keeps_groups else target, stop) as process:
                units = _collect(name, process, targets)
                chosen = targets.with_siblings(question.select_tests(units))
                if target.keeps_groups:
                    to_compile += question.worth_compiling(chosen)
                    chosen = question.worth_a_survey(units, to_compile)
                    execution.modes = dict.fromkeys(chosen, "survey")
                asked += chosen
                self._show_progress(execution, chosen, target.workers)
                problem = execution.finish(process, chosen) or problem
            execution.modes, execution.progress = {}, None
        problem = problem or _compile(to_compile, targets, execution, stop)
        more = question.follow_up(execution.entries.results(), targets.units)
        more = targets.with_siblings(more)
        problem = problem or _compile(more, targets, execution, stop)
        survey.adopt_results(execution, execution.noted, asked)
        return [*asked, *to_compile, *more], problem

    def _show_progress(self, execution: Execution, tests: list[str], workers: int) -> None:
        execution.progress = None
        if len(tests) > _FEW_TESTS and not self._request.quiet:
            planned = dict.fromkeys(tests, 1.0)
            execution.progress = Progress(planned, workers, is_guess=True, named=0)

    def _make_targets(
        self, trees: Trees, head: PytestTarget, origins: set[tuple[str, str]], space: Workspace
    ) -> Targets:
        """Set up the base's suites by its own matrix.

        A variable or a pattern in the change's matrix may be what breaks a test.
        """
        package = package_for_base(trees)
        matrix = self.matrix or self._project.matrix
        request = dataclasses.replace(self._request, project=self._project.with_matrix(matrix))
        chosen = [
            (suite, arguments)
            for suite in request.project.suites_of(self._cell)
            if trees.to_base(suite.path).exists()
            and (arguments := request.arguments_for(suite)) is not None
        ]
        if chosen and (needs := request.requirements_for(self._cell, [s for s, _ in chosen])):
            space = space.with_project(dataclasses.replace(needs, home=trees.to_base(needs.home)))
        device = matrix.file.devices.get(self._cell.device, Device())
        kind = self._project.matrix.file.devices[self._cell.device].type
        first = trees.import_roots(origins, head.env)
        return Targets(
            {
                suite.name: dataclasses.replace(
                    head,
                    python=space.active_environment.python,
                    root=trees.to_base(head.root),
                    env=space.make_env(
                        matrix_variables(device.env, kind, suite.settings), package, first
                    ),
                    arguments=[
                        *harness_options(self._cell, kind, suite.settings),
                        *map(trees.argument_to_base, arguments),
                    ],
                    timeout=request.timeout or suite.settings.timeout,
                    describe=[],
                    tree_of_the_change=trees.head,
                    keeps_groups=bool(suite.settings.compile),
                )
                for suite, arguments in chosen
            }
        )


def _collect(suite: str, process: PytestProcess, targets: Targets) -> dict[str, str]:
    """Wait for a suite's collection, and return the unit of each of its tests."""
    if collected := process.collect():
        targets.collected[suite] = collected
    units = targets.units
    return {test: units[test] for test in targets.in_suite(suite, units)}


def _compile(
    tests: list[str], targets: Targets, execution: Execution, stop: Stop
) -> Problem | None:
    problem = None
    for target, in_suite in targets.group_by_target(tests):
        problem = problem or execution.run(targets.narrowed(target, in_suite), in_suite, stop)
    return problem


def _rerun_stopped_tests(
    question: BaseTestQuery, targets: Targets, execution: Execution, stop: Stop
) -> None:
    """Run again, after the change's neighbours, the tests that may lack only those.

    A test that fails before its calls shows no graph break, and so would make a new one pass.
    """
    attempts = execution.entries.attempts
    results = {test: result_of(attempts[test][0]) for test in question.costly if test in attempts}
    stopped = [
        t for t, result in results.items() if result.fails_eagerly or result.status == "skipped"
    ]
    for target, tests in targets.group_by_target(stopped):
        first = {test: attempts[test][0] for test in tests}
        found = execution.rerun_after_neighbours(target, first, question.workers, stop)
        attempts |= {test: [entry] for test, entry in found.items()}
