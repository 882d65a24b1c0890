"""Runs one shard, from installing to asking the base. `Shard._run_steps` lists the steps."""

from __future__ import annotations

import dataclasses
import functools
from contextlib import ExitStack

from compileci.builds.environments import Environment
from compileci.causes.known import KnownFailure, KnownIndex, unexpected_causes
from compileci.common import console, files
from compileci.common.errors import SetupError, UsageError
from compileci.pipeline import (
    base,
    installing,
    missing_packages,
    output_folder,
    quoting,
    rerun,
    retry,
    verify_build,
)
from compileci.pipeline.carrying import Carrier
from compileci.pipeline.diffing import rewrites
from compileci.pipeline.diffing.differ import Differ
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.shard_plan import Planner, ShardPlan
from compileci.pipeline.shard_report import ShardReport
from compileci.pipeline.suspect_lines import SuspectLines
from compileci.pipeline.targets import Targets
from compileci.pipeline.time_limit import TimeLimiter
from compileci.project.changed_functions import find_changed_code
from compileci.project.project import LocatedSuite
from compileci.protocol.events import Collected, Entry
from compileci.results.header import Policy, Problem
from compileci.results.history import TRUNK_EVENTS
from compileci.results.outcomes import Result, result_of
from compileci.running import machine
from compileci.running.execute import Execution
from compileci.running.fork_servers import ForkServers
from compileci.running.progress import Progress
from compileci.running.pytest_process import PytestProcess, PytestTarget
from compileci.running.stop import Stop
from compileci.running.workspace import Workspace

NO_TEST_SELECTED = "no test was selected"


class Shard:
    """Runs one shard step by step, and tells its report what each step has found."""

    def __init__(
        self,
        request: Request,
        spec: ShardSpec,
        report: ShardReport,
        known_failures: list[KnownFailure],
        servers: ForkServers,
    ) -> None:
        self._request = request
        self._spec = spec
        self._report = report
        self._known = known_failures
        self._servers = servers
        self._suites = request.suites_of(spec.cell)
        self._execution = Execution(report.journal, report.entries)
        self._limiter: TimeLimiter | None = None
        #: The base's results, as far as it was asked or trunk has recorded them.
        self._on_base: dict[str, Result] = {}

    def run(self, stop: Stop) -> None:
        """Run the shard, and leave a report whatever happens.

        A UsageError is raised again once the report is written.
        """
        self._report.start_clock()
        stop = stop.within(self._request.deadline)
        usage_error = None
        try:
            if not stop.reason:
                with ExitStack() as resources:
                    self._run_steps(resources, stop)
        except SetupError as error:
            self._report.add_problem(Problem(message=str(error), log=error.log))
        except UsageError as error:
            self._report.add_problem(Problem(message=str(error)))
            usage_error = error
        except OSError as error:
            message = f"the shard could not go on: {files.describe_error(error)}"
            self._report.add_problem(Problem(message=message))
        except KeyboardInterrupt:
            pass  # `stop` has the reason
        self._report.finish(stop)
        if usage_error:
            raise usage_error

    def _run_steps(self, resources: ExitStack, stop: Stop) -> None:
        with stop.catching_signals(at_once=True):
            space = self._install(resources)
        self._report.start_clock()
        targets = self._prepare_targets(space)
        if not self._collect_later_suites(targets, stop):
            return
        # The first suite's workers collect, and then wait for the plan. That saves one start.
        self._limiter = self._make_limiter(targets)
        with self._execution.start(self._for_first_attempts(targets.first), stop) as process:
            collected = self._collect(self._suites[0], process, targets)
            if collected is None:
                return
            self._verify_build(space, collected)
            self._check_self_test(collected)
            self._note_how_to_rerun(space, targets)
            self._report.note_imported(
                self._request.project.digest_imported(self._execution.origins)
            )
            self._note_subjects()
            plan = self._plan(space, targets)
            carrier = self._choose_modes(targets, plan)
            self._run_first_attempts(process, targets, plan, stop)
        self._note_subjects()
        self._compile_in_turn(plan, stop)
        self._carry_over(carrier, stop)
        self._remember_binaries(space)
        self._name_missing_packages(targets)
        self._retry_failures(targets, stop)
        self._ask_base(targets, space, stop)
        self._confirm_known_failures(targets, stop)
        self._report.note_backend_work(carrier.record(stop))
        self._compare_rewrites(targets, space, stop)
        self._note_lines()

    def _install(self, resources: ExitStack) -> Workspace:
        return installing.install(self._request, self._spec, resources, self._note_environment)

    def _note_environment(self, environment: Environment, compiler: str | None) -> None:
        options = rerun.build_options(environment)
        self._report.note_environment(compiler, machine.instruction_sets(), options)

    def _prepare_targets(self, space: Workspace) -> Targets:
        request, cell = self._request, self._spec.cell
        return installing.make_targets(
            request, cell, space, self._report.log, servers=self._servers
        )

    def _collect_later_suites(self, targets: Targets, stop: Stop) -> bool:
        """Collect every suite but the first, and return whether that has worked.

        The split into shards needs the tests of all suites before any of them runs.
        """
        for suite in self._suites[1:]:
            target = dataclasses.replace(targets.by_suite[suite.name], workers=0)
            with self._execution.start(target, stop) as process:
                collected = self._collect(suite, process, targets)
                problem = self._execution.finish(process, [])
            self._report.add_problem(problem)
            if problem or collected is None or stop.reason:
                return False
            self._check_self_test(collected)
        return True

    def _collect(
        self, suite: LocatedSuite, process: PytestProcess, targets: Targets
    ) -> Collected | None:
        """Wait for a suite's collection, and report its problems and the packages that it lacks."""
        before = self._report.entries.broken_collectors
        if collected := process.collect():
            targets.collected[suite.name] = collected
        self._report.add_problem(process.problem)
        broken = [each for each in self._report.entries.broken_collectors if each not in before]
        errors = [each["longrepr"] for each in broken]
        if process.problem:
            errors.append(process.problem.log)
        for sentence in missing_packages.advise(
            errors, self._request.project, suite, process.target
        ):
            console.say(f"  {sentence}")
            self._report.note_missing(sentence)
        return collected

    def _verify_build(self, space: Workspace, collected: Collected) -> None:
        """Check the build that the tests loaded, and keep the known failures that apply to it."""
        assert collected.facts
        build = verify_build.describe_loaded(space.active_environment, collected.facts)
        self._report.note_build(build, collected.facts)
        verify_build.check(space.active_environment, build, collected.facts)
        self._known = [e for e in self._known if e.applies(self._spec.cell.name, build.torch)]

    def _check_self_test(self, collected: Collected) -> None:
        if failure := collected.self_test:
            message = f"no test was run, as the self-test of the checks failed: {failure.reason}"
            raise SetupError(message, failure.log)

    def _note_how_to_rerun(self, space: Workspace, targets: Targets) -> None:
        positional = [word for suite in targets.collected.values() for word in suite.positional]
        self._report.note_rerun(rerun.make_portable(self._request, space.environment, positional))

    def _note_subjects(self) -> None:
        self._report.note_subjects(self._execution.places, self._execution.modules)

    def _plan(self, space: Workspace, targets: Targets) -> ShardPlan:
        """Plan the shard, and delete the other shards' reports if they belong to another plan."""
        report = self._report
        siblings = dict(output_folder.read_siblings(report.path))
        plan = Planner(self._request, self._spec, targets, self._known).plan(
            report.header,
            list(siblings.values()),
            report.earlier.header if report.earlier else None,
            space.compiled_before(self._spec.cell),
        )
        for path, other in siblings.items():
            if other.shards != self._spec.shards or other.plan not in (None, plan.hash):
                output_folder.discard_report(path)
        if not plan.seconds and not report.entries.collectors:
            report.add_problem(Problem(message=NO_TEST_SELECTED))
        report.note_plan(plan)
        self._announce(plan)
        return plan

    def _announce(self, plan: ShardPlan) -> None:
        if self._request.resume and not plan.resumes:
            console.say(
                "  nothing to resume: no earlier results have this code, build and selection"
            )
        if not self._request.quiet:
            console.say(
                f"  {len(plan.order)} of {console.count(len(plan.seconds), 'test')} to run, "
                f"{plan.measured} with a measured time; {console.count(plan.workers, 'worker')}; "
                f"{self._report.header.build}"
            )

    def _choose_modes(self, targets: Targets, plan: ShardPlan) -> Carrier:
        request, header = self._request, self._report.header
        carrier = Carrier(request, self._spec.cell, header, plan, targets, self._execution)
        limiter = self._limiter
        self._execution.modes = limiter.first_modes(plan) if limiter else carrier.first_modes()
        return carrier

    def _make_limiter(self, targets: Targets) -> TimeLimiter | None:
        request, cell = self._request, self._spec.cell.name
        if request.minutes is None:
            return None
        return TimeLimiter(request, cell, request.minutes, targets, self._execution, self._is_known)

    def _for_first_attempts(self, target: PytestTarget) -> PytestTarget:
        return self._limiter.surveying(target) if self._limiter else target

    def _compile_in_turn(self, plan: ShardPlan, stop: Stop) -> None:
        if self._limiter:
            self._report.add_problem(self._limiter.compile_in_turn(plan, stop))
            self._report.note_time_limit(self._limiter.summary())

    def _run_first_attempts(
        self, process: PytestProcess, targets: Targets, plan: ShardPlan, stop: Stop
    ) -> None:
        """Run the first suite's tests in the waiting `process`, and then each other suite's."""
        execution = self._execution
        if not self._request.quiet:
            planned = {test: plan.seconds[test] for test in plan.order}
            is_guess = not (plan.measured or any(suite.settings.times for suite in self._suites))
            execution.progress = Progress(
                planned, plan.workers, is_guess=is_guess, is_known=self._is_known
            )
        first = targets.in_suite(self._suites[0].name, plan.order)
        self._report.add_problem(execution.finish(process, first))
        started = set(first)
        for target, tests in targets.group_by_target(
            [test for test in plan.order if test not in started]
        ):
            if not stop.reason:
                self._report.add_problem(
                    execution.run(self._for_first_attempts(target), tests, stop)
                )
        execution.progress, execution.modes = None, {}

    def _is_known(self, entry: Entry) -> bool:
        """Return whether known failures excuse all of a failed attempt."""
        return not unexpected_causes(self._known_index, Policy(), entry["nodeid"], result_of(entry))

    @functools.cached_property
    def _known_index(self) -> KnownIndex:
        return KnownIndex(self._known)

    def _carry_over(self, carrier: Carrier, stop: Stop) -> None:
        if not self._limiter:
            self._report.add_problem(carrier.settle(stop))
        self._report.note_carrying(carrier.summary(), carrier.why_none_carried)

    def _remember_binaries(self, space: Workspace) -> None:
        """Note in the compile cache which tests have run, since their next times will be warm."""
        with output_folder.warn_if_unsaved("the list of compiled tests"):
            results = self._report.entries.results().items()
            space.note_compiled(self._spec.cell, [t for t, r in results if r.status != "left_out"])

    def _name_missing_packages(self, targets: Targets) -> None:
        """Name the missing packages that tests import only as they run.

        The report needs no note of them, because those tests' failures block by themselves.
        """
        failed = retry.unexpected_failures(self._report.entries.results(), self._known, Policy())
        for suite in self._suites:
            failures = (f for t in targets.in_suite(suite.name, failed) for f in failed[t].failures)
            errors = (error.message for failure in failures for error in failure.errors)
            target = targets.by_suite[suite.name]
            for sentence in missing_packages.advise(errors, self._request.project, suite, target):
                console.say(f"  {sentence}")

    def _retry_failures(self, targets: Targets, stop: Stop) -> None:
        if self._request.retry:
            budget = self._request.project.matrix.file.retry
            results, policy = self._report.entries.results(), self._report.header.policy
            failed = [
                test
                for test, result in retry.unexpected_failures(results, self._known, policy).items()
                if retry.is_worth_a_retry(result, has_base=bool(self._request.against))
            ]
            retry.retry_alone(self._execution, targets, failed, budget, stop)
            retry.retry_after_neighbours(self._execution, targets, budget, stop)

    def _ask_base(self, targets: Targets, space: Workspace, stop: Stop) -> None:
        if commit := self._request.against:
            asked = base.BaseCommit(self._request, commit, self._spec.cell)
            header = self._report.header
            answers = asked.ask_about_shard(
                self._execution, header, self._known, targets, space, stop
            )
            self._report.note_base(answers)
            self._on_base = asked.recorded | {e["nodeid"]: result_of(e) for e in answers.tests}

    def _compare_rewrites(self, targets: Targets, space: Workspace, stop: Stop) -> None:
        """Note the subjects that compile better than on the base, and whether eager has changed."""
        request, results = self._request, self._report.entries.results()
        if not request.against or request.is_about_one_test:
            return
        found = list(rewrites.find_rewrites(self._on_base, results))
        if found and self._report.header.event not in TRUNK_EVENTS:
            self._report.note_rewrites(found)
            changed = find_changed_code(request.project, request.against)
            differ = Differ(request, self._spec.cell, None, space, changed, stop)
            self._report.note_rewrites(rewrites.compare_in_eager(found, differ, targets, results))

    def _note_lines(self) -> None:
        """Note the lines of the project that messages about the results are to show."""
        request, report, results = self._request, self._report, self._report.entries.results()
        if request.against:
            suspects = SuspectLines(request.project, request.against, report.header)
            lines = suspects.by_test(results)
            report.note_changes(suspects.list_touched_subjects(lines), lines)
        report.note_source(quoting.quote_lines(results, report.header, request.project.root))

    def _confirm_known_failures(self, targets: Targets, stop: Stop) -> None:
        """Retry the known failures that the base has passed.

        Their entries excuse them only if they turn out to be flaky.
        """
        answers, results = self._report.header.base, self._report.entries.results()
        if not (answers and self._request.retry):
            return
        passed_on_base = (e["nodeid"] for e in answers.tests if result_of(e).status == "passed")
        failed = {t: results[t] for t in passed_on_base if t in results and results[t].failures}
        unexpected = retry.unexpected_failures(failed, self._known, Policy())
        doubted = [test for test in failed if test not in unexpected]
        budget = self._request.project.matrix.file.retry
        retry.retry_alone(self._execution, targets, doubted, budget, stop)
