"""Choose what to ask the base commit about a shard's results."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from compileci.causes import known
from compileci.causes.cause import every_cause_of
from compileci.causes.known import KnownFailure
from compileci.common import console
from compileci.common.errors import UsageError
from compileci.matrix.cells import Cell
from compileci.pipeline import neighbours, retry
from compileci.pipeline.base_runner import BaseRunner
from compileci.pipeline.base_tests import BaseTestQuery
from compileci.pipeline.request import Request
from compileci.pipeline.targets import Targets
from compileci.project.changed_functions import find_changed_code
from compileci.project.project import make_policy
from compileci.protocol.changes import digest_function_name
from compileci.results import subjects
from compileci.results.cell_run import CellRun, RunFacts
from compileci.results.header import BaseAnswers, Header, Policy, Problem
from compileci.results.history import TRUNK_EVENTS
from compileci.results.outcomes import Result, result_of
from compileci.running.execute import Execution
from compileci.running.stop import Stop
from compileci.running.workspace import Workspace

_SAME_TREE = "it has the very files of the change; name the commit that the change began from"


def _tests_failing_in(names: set[str], results: dict[str, Result]) -> Iterator[str]:
    """Yield the tests that show a fault of one of these subjects."""
    for test, result in results.items():
        if any(cause.subject in names for cause in every_cause_of(result)):
            yield test


def _has_break_or_recompile(result: Result) -> bool:
    return bool(subjects.breaks_of(result)) or subjects.has_recompiled(result)


def _may_be_worse(result: Result) -> bool:
    """Return whether the base may have compared more of a test, or passed it despite an entry."""
    return bool(result.failures) or subjects.has_blind_spots(result)


def _tests_on_other_processors(run: CellRun, header: Header) -> set[str]:
    """Return the tests of those of a run's shards that had another kind of processor."""
    others = (each for each in run.headers if not header.has_same_processor(each))
    return {test for each in others for test in each.own_tests}


class BaseCommit:
    """Answers for the base commit: from trunk's record of it, or else by running its tests."""

    def __init__(self, request: Request, commit: str, cell: Cell) -> None:
        assert request.project.checkout
        self._request = request
        self._project = request.project
        self._checkout = request.project.checkout
        self._commit = commit
        self._cell = cell
        self._runner = BaseRunner(request, commit, cell)
        self._matrix = self._runner.matrix
        #: The results in trunk's record of the base, once `ask_about_shard` has found one.
        self.recorded: dict[str, Result] = {}

    def ask_about_shard(
        self,
        head: Execution,
        header: Header,
        entries: list[KnownFailure],
        targets: Targets,
        space: Workspace,
        stop: Stop,
    ) -> BaseAnswers:
        """Ask the base about whatever in a shard's results may be new, and for its tests."""
        results, edited = head.entries.results(), self._has_other_tests()
        answers = BaseAnswers(commit=self._commit, policy=self._read_policy())
        if header.event not in TRUNK_EVENTS and not self._checkout.changed_since(self._commit):
            console.say(f"warning: the base {self._commit[:12]} excuses nothing, as {_SAME_TREE}")
            update = {"error": Problem(message=_SAME_TREE), "is_the_change": True}
            return answers.model_copy(update=update)
        if self._request.is_about_one_test:  # whether or not its failure is known
            question = BaseTestQuery(header, list(retry.unexpected_failures(results, [], Policy())))
            found = (
                self._runner.ask(question, targets, head.origins, space, stop)
                if question.tests
                else {}
            )
            return answers.model_copy(update=found)
        tests = list(retry.unexpected_failures(results, entries, answers.policy or Policy()))
        faulty = {cause.subject for test in tests for cause in every_cause_of(results[test])}
        # If the tests were edited, another test may show a subject's fault on the base.
        faulty &= set(header.watched) if edited else set()
        by_order = [test for test in tests if results[test].is_order_dependent]
        costly = [test for test, result in results.items() if _has_break_or_recompile(result)]
        ask = functools.partial(
            BaseTestQuery,
            header,
            by_order=by_order,
            sequences=neighbours.worker_sequences(by_order, results),
            costly=[test for test in costly if not results[test].fails_eagerly],
            workers=list(head.sequences.values()),
            skipped_files=head.entries.skipped_collectors,
        )
        tests += self._perhaps_newly_skipped(results)
        if record := self._find_recorded_run(header):
            self.recorded = record.results
            # The record answers for all tests but those that it ran on another processor.
            recorded = {"subjects": subjects.compiled_subjects(record.results), "is_recorded": True}
            answers = answers.model_copy(update=recorded)
            elsewhere = _tests_on_other_processors(record, header)
            unknown = {test: each for test, each in results.items() if test in elsewhere}
            tests += (
                t
                for t, each in unknown.items()
                if _may_be_worse(each) or _has_break_or_recompile(each)
            )
            tests += self._tests_to_compare_work(unknown, answers.policy or Policy())
            question = ask([*tests, *_tests_failing_in(faulty, record.results)])
        elif header.time_limit:
            answers = answers.model_copy(update={"subjects": {}})
            tests += self._tests_to_compare_work(results, answers.policy or Policy())
            question = ask([*tests, *costly]).under_a_time_limit(results, faulty)
        else:
            # Without a record, ask for as little as can show what the subjects have lost.
            tests += filter(lambda test: _may_be_worse(results[test]), results)
            tests += self._tests_to_compare_work(results, answers.policy or Policy())
            if not (faulty or self._may_have_lost(header, results, has_costs=bool(costly))):
                question = ask(tests)
            elif edited or header.watched:
                question = ask(tests, wants_its_share=True)
            elif costly:  # the same tests check the same subjects, so no others are needed
                question = ask(tests + costly, wants_the_lost=True)
            else:
                question, answers = ask(tests), answers.model_copy(update={"subjects": {}})
        # Any file can deselect a test: pytest's settings, a conftest, or a list in the library.
        has_the_same_tests = record and record.results.keys() <= {*chain(*header.planned)}
        wants_its_tests = not has_the_same_tests and (edited or header.shard == 1)
        has_a_question = question.tests or question.wants_its_share or question.to_survey
        if stop.reason or not (has_a_question or wants_its_tests):
            return answers
        found = self._runner.ask(question, targets, head.origins, space, stop)
        if record:
            asked = {entry["nodeid"]: result_of(entry) for entry in found.get("tests", ())}
            here = {test: asked[test] for test in asked.keys() & elsewhere}
            found["subjects"] = subjects.compiled_subjects(record.results | here)
        return answers.model_copy(update=found)

    def _trunk_runs(self) -> Iterator[RunFacts]:
        """Yield trunk's recorded runs of the base commit."""
        history = self._request.history
        runs = history.runs(self._cell.name) if history else ()
        return (run for run in runs if run.header and run.header.commit == self._commit)

    def _perhaps_newly_skipped(self, results: dict[str, Result]) -> list[str]:
        """Return the skipped tests that no record of the base shows to be skipped there too."""
        skipped = dict.fromkeys(t for t, result in results.items() if result.status == "skipped")
        for run in self._trunk_runs():
            for each in run.outcomes(skipped) if skipped else ():
                if each.result.status == "skipped":
                    del skipped[each.test]
        return list(skipped)

    def _find_recorded_run(self, header: Header) -> CellRun | None:
        """Return trunk's run of the same tests at the base, with the most on this processor."""
        alike = (
            run.load()
            for run in self._trunk_runs()
            if (theirs := run.header) and theirs.build and header.build
            if (theirs.build.key, theirs.selection) == (header.build.key, header.selection)
            if header.has_same_config(theirs) and any(map(header.has_same_processor, run.headers))
        )
        runs = (
            r for r in alike if r.has_subjects and r.has_all_results and not r.has_left_out_calls
        )
        return min(runs, key=lambda run: len(_tests_on_other_processors(run, header)), default=None)

    def _may_have_lost(
        self, header: Header, results: dict[str, Result], *, has_costs: bool
    ) -> bool:
        """Return whether a subject may be worse off than on the base.

        One of several shards sees only its own part, and so cannot rule that out.
        """
        if header.shards == 1:
            return has_costs or bool(subjects.uncompared_subjects(results))
        return bool(header.watched) or self._cell.config.traits.uses_dynamo

    def _tests_to_compare_work(self, results: dict[str, Result], policy: Policy) -> list[str]:
        """Return the tests whose calls compile again, and the quickest of each changed subject.

        A subject that traces a changed function gets one for each size of graph, since any of its
        paths may have shed a graph break.
        Where more work blocks, return every test that has compiled anything.
        """
        compiled = {test: each.graphs for test, each in results.items() if each.graphs}
        tests = [test for test, each in results.items() if subjects.recompiling_in_test(each)]
        if policy.compile_work == "block":
            return tests + [test for test, graphs in compiled.items() if graphs.work]
        changed = set(map(str, self._checkout.changed_since(self._commit)))
        slowest_first = sorted(compiled, key=lambda test: -results[test].seconds)
        passed = [test for test in slowest_first if results[test].status == "passed"]
        quickest: dict[object, str] = {
            subject: test
            for test in passed
            for subject, file in compiled[test].traced
            if file in changed
        }
        functions = find_changed_code(self._project, self._commit).functions
        names = {
            digest_function_name(each.file.name, name)
            for each in functions
            for name in (each.name, each.name.rpartition(".")[2])
        }
        for test in passed:
            edited = {subject for subject, name, _ in compiled[test].code if name in names}
            quickest |= {(s, work.nodes): test for s, _, work in compiled[test].work if s in edited}
        return list(dict.fromkeys([*tests, *quickest.values()]))

    def _read_policy(self) -> Policy | None:
        """Return the base's rules and known failures, or None if its matrix cannot be read."""
        if self._matrix is None:
            return None
        entries = []
        for path in self._project.known_paths:
            if content := self._checkout.read(self._commit, path):
                with suppress(UsageError):
                    entries += known.parse("the base's known failures", content)
        return make_policy(self._project.with_matrix(self._matrix), self._cell, entries)

    def _has_other_tests(self) -> bool:
        """Return whether the change touches the suites, so that tests may be gone or skipped."""
        paths = [suite.path for suite in self._project.suites]
        inside = [path for path in paths if path.is_relative_to(self._checkout.top)]
        theirs = (self._matrix or self._project.matrix).file.named_suites
        return theirs != self._project.matrix.file.named_suites or any(
            self._checkout.has_changed_since(self._commit, path) for path in inside
        )
