"""Spend a shard's time on the test groups that tell the most. See docs/reference/running.md."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from compileci.common import console
from compileci.pipeline import survey
from compileci.pipeline.request import Request
from compileci.pipeline.shard_plan import ShardPlan
from compileci.pipeline.targets import Targets
from compileci.project import changed_code
from compileci.protocol.changes import CONSTRUCTORS, Changes
from compileci.protocol.encoding import to_json
from compileci.protocol.events import Entry, GroupNoted
from compileci.protocol.keys import Mode
from compileci.results import subjects
from compileci.results.header import Problem, TimeLimit
from compileci.results.outcomes import merge_attempts, result_of
from compileci.running.execute import Execution
from compileci.running.progress import Progress
from compileci.running.pytest_process import PytestTarget
from compileci.running.stop import Stop
from compileci.sharding import priority

#: How many earlier runs say when a group was last compiled.
_NEWEST_RUNS = 60


@dataclass
class TimeLimiter:
    """Surveys the suites that have `compile`, and then compiles their groups in turn."""

    request: Request
    cell: str
    minutes: float
    targets: Targets
    execution: Execution
    #: Says whether known failures excuse a failed attempt.
    is_known: Callable[[Entry], bool]
    #: By test, the survey's description of its group.
    _surveyed: dict[str, GroupNoted] = field(default_factory=dict)

    def surveying(self, target: PytestTarget) -> PytestTarget:
        """Return the target for a suite's first attempts."""
        if not target.keeps_groups:  # written checks have no eager pass, and always run
            return target
        return survey.with_changes(target, self._changes_file, is_a_survey=True)

    def first_modes(self, plan: ShardPlan) -> dict[str, Mode]:
        by_target = self.targets.group_by_target(plan.order)
        return {t: "survey" for target, tests in by_target if target.keeps_groups for t in tests}

    def compile_in_turn(self, plan: ShardPlan, stop: Stop) -> Problem | None:
        """Compile what is required, then more until the time is up, and give the rest a result."""
        self._surveyed, self.execution.noted = self.execution.noted, {}
        units, by_unit = self.targets.units, defaultdict(list)
        for test in self.first_modes(plan):
            by_unit[units[test]].append(test)
        candidates = [*filter(None, map(self._describe_unit, by_unit.items()))]
        order = priority.order_groups(candidates)
        if not self.request.quiet:
            first = f"{len(order.required):,} in any case, then " * bool(order.required)
            console.say(
                f"  of {console.count(len(candidates), 'test function')}, "
                f"compiling {first}as many as {self.minutes:g} min allow"
            )

        def tests_of(names: Collection[str]) -> list[str]:
            units = (tests for unit, tests in by_unit.items() if unit in names)
            return [test for tests in units for test in tests if self._is_needed(test)]

        required = set(order.required)
        problem = self._compile(tests_of(required), plan, stop)
        substitutes = self._find_substitutes(candidates, required, by_unit)
        problem = problem or self._compile(tests_of(substitutes), plan, stop)
        required |= substitutes
        done = (self.execution.entries.attempts.get(test, ()) for test in tests_of(required))
        spent = sum(result_of(entry).seconds for each in done for entry in each) / plan.workers
        if (seconds := 60 * self.minutes - spent) > 0 and not problem:
            optional = [
                t
                for u in order.optional
                if u not in required
                for t in by_unit[u]
                if self._is_needed(t)
            ]
            problem = self._compile(optional, plan, stop.with_allowance(seconds))
        if not problem:
            self._compile_after_neighbours(stop)
        if not (problem or stop.reason):
            others = self._surveyed.keys() - set(tests_of(required))
            survey.adopt_results(self.execution, self._surveyed, sorted(others))
        return problem

    def summary(self) -> TimeLimit:
        """Return the limit, with the changed functions and files that no chosen call has run."""
        root = self.request.project.root
        of_tests = {root / test.partition("::")[0] for test in self.targets.tests}
        suites = [suite.path.resolve() for suite in self.request.project.suites]
        # Other files, such as a noxfile or an example, cannot bear on a call.
        packages = {name.partition(".")[0] for name, _ in self.execution.origins}
        changed, shown_by_neighbours = set(), set()
        for file, pieces in self._changes.items():
            is_in_a_suite = any(map(Path(file).is_relative_to, suites))
            names = Path(os.path.relpath(file, root)).with_suffix("").parts
            is_in_use = is_in_a_suite or not packages.isdisjoint(names)
            for piece in pieces if is_in_use and Path(file) not in of_tests else ():
                is_a_mixins_test = is_in_a_suite and piece.name.startswith("test")
                if piece.is_exact and not is_a_mixins_test:
                    changed.add(place := f"{file}:{piece.definition}")
                    if not piece.definition or piece.name in CONSTRUCTORS:
                        shown_by_neighbours.add(place)
        nearby = {place for group in self._surveyed.values() for place in group.nearby}
        changed -= self._reached | (nearby & shown_by_neighbours)
        not_reached = sorted(os.path.relpath(place, root).removesuffix(":0") for place in changed)
        return TimeLimit(minutes=self.minutes, not_reached=not_reached)

    def _is_needed(self, test: str) -> bool:
        """Return whether compiling a test's group needs this case of it."""
        return test not in self._surveyed or test in self._surveyed[test].results

    def _find_substitutes(
        self, candidates: list[priority.Candidate], done: set[str], by_unit: dict[str, list[str]]
    ) -> set[str]:
        """Return the other groups with a changed line that may not have been compared."""
        results = self.execution.entries.results()

        def has_compared_all(unit: str) -> bool:
            ledgers = (results[test].reach or {} for test in by_unit[unit] if test in results)
            counts = [each for ledger in ledgers for each in ledger.values()]
            return bool(counts) and all(c.compared + c.raised >= c.chosen for c in counts)

        good = (each for each in candidates if each.name in done and has_compared_all(each.name))
        covered = {line for each in good for line in each.changed}
        return {each.name for each in candidates if not covered.issuperset(each.changed)} - done

    def _describe_unit(self, unit: tuple[str, list[str]]) -> priority.Candidate | None:
        """Return what compiling a unit would cover, or None if there is nothing to compile."""
        name, tests = unit
        groups = list({id(each): each for each in map(self._surveyed.get, tests) if each}.values())
        # A test that has ended its process is left to the two passes.
        is_required = any(t not in self._surveyed for t in tests)
        is_required |= any(group.is_required for group in groups)
        is_required |= not self.request.required_tests.isdisjoint(tests)
        chosen = [
            (subject, counts["left_out"])
            for group in groups
            for ledger in group.counts.values()
            for subject, counts in ledger.items()
            if "left_out" in counts
        ]
        if not (chosen or is_required):
            return None
        return priority.Candidate(
            name,
            cost=sum(number for _, number in chosen),
            age=self._ages.get(name, _NEWEST_RUNS),
            subjects={subject for subject, _ in chosen},
            features={feature for group in groups for feature in group.features},
            changed={
                line
                for group in groups
                for line in self._changed_lines(group) | self._lines_naming_the_unreached(group)
            },
            is_near_a_change=any(group.nearby or group.naming for group in groups),
            is_required=is_required,
        )

    def _changed_lines(self, group: GroupNoted) -> set[int]:
        """Return what a group runs of the changed functions.

        A method that no call runs, such as a constructor, counts for its whole class.
        """
        unreached = (p for p in group.nearby if p not in self._reached and not p.endswith(":0"))
        lines = [*group.changed.values(), *map(group.nearby.__getitem__, unreached)]
        return {line for each in lines for line in each}

    def _lines_naming_the_unreached(self, group: GroupNoted) -> set[int]:
        """Return what a group runs of the functions that name a change which no call runs."""
        unreached = (lines for place, lines in group.naming.items() if place not in self._reached)
        return {line for lines in unreached for line in lines}

    def _compile(self, tests: list[str], plan: ShardPlan, stop: Stop) -> Problem | None:
        execution, problem = self.execution, None
        for target, in_suite in self.targets.group_by_target(tests):
            if not (stop.reason or problem):
                seconds = {test: plan.seconds[test] for test in in_suite}
                if not self.request.quiet:
                    execution.progress = Progress(
                        seconds, target.workers, is_guess=True, is_known=self.is_known
                    )
                describing = survey.with_changes(target, self._changes_file, is_a_survey=False)
                problem = execution.run(self.targets.narrowed(describing, in_suite), in_suite, stop)
        execution.progress = None
        return problem

    def _was_misled(self, test: str) -> bool:
        """Return whether a compiled test has done otherwise than among all tests, in the survey."""
        entries, then = self.execution.entries, self._surveyed.get(test)
        if not (then and test in entries.attempts and test in entries.aside):
            return False
        before, now = merge_attempts(entries.aside[test]), merge_attempts(entries.attempts[test])
        if "compileci_reenacted" in entries.attempts[test][0].get("metadata", {}):
            return False
        noted = self.execution.noted.get(test, then)
        has_stopped = before.status == "passed" and (now.fails_eagerly or now.status == "skipped")
        has_missed_a_line = not self._changed_lines(then) <= self._changed_lines(noted)
        # A cache that an earlier test would have filled may be what breaks a graph.
        has_costs = bool(subjects.breaks_of(now)) or subjects.has_recompiled(now)
        has_other_lines = has_costs and noted.features != then.features
        earlier, later = then.results.get(test, {}), noted.results.get(test, {})
        has_other_results = any(later.get(call, each) != each for call, each in earlier.items())
        return has_stopped or has_missed_a_line or has_other_lines or has_other_results

    def _compile_after_neighbours(self, stop: Stop) -> None:
        """Compile each misled test again, after all before it. A fault that has shown stays."""
        attempts, sequences = self.execution.entries.attempts, [*self.execution.sequences.values()]
        for target, tests in self.targets.group_by_target(list(filter(self._was_misled, attempts))):
            misled = {test: attempts[test][0] for test in tests}
            found = self.execution.rerun_after_neighbours(target, misled, sequences, stop)
            for test in tests:
                result = merge_attempts(attempts[test])
                if result.fails_eagerly or not result.failures:
                    del attempts[test]
                has_passed = not merge_attempts(self.execution.entries.aside[test]).failures
                if test in found and has_passed and result_of(found[test]).fails_eagerly:
                    survey.adopt_results(self.execution, self._surveyed, [test], "not_saved")
                elif test in found:
                    self.execution.add(found[test])

    @functools.cached_property
    def _reached(self) -> set[str]:
        """Return the `file:line` of each changed function that a chosen call has run."""
        return {place for group in self._surveyed.values() for place in group.changed}

    @functools.cached_property
    def _ages(self) -> dict[str, int]:
        """Return, by unit, how many runs ago all its tests were last compiled."""
        history, units = self.request.history or self.request.local_history, self.targets.units
        waiting, ages = set(self._surveyed), dict[str, int]()
        for age, run in enumerate(islice(history.runs(self.cell), _NEWEST_RUNS)):
            outcomes = run.outcomes(waiting)
            done = {o.test for o in outcomes if o.result.status not in ("left_out", "not_run")}
            unfinished = {units[test] for test in waiting - done}
            ages |= {units[test]: age for test in done if units[test] not in unfinished}
            waiting = {test for test in waiting if units[test] in unfinished}
        return ages

    @functools.cached_property
    def _changes(self) -> Changes:
        """Return the changes since the base or, without one, those that are not committed."""
        project = self.request.project
        since = self.request.against or project.commit()
        return (
            changed_code.find_changes(project.checkout, since) if project.checkout and since else {}
        )

    @functools.cached_property
    def _changes_file(self) -> Path:
        path = self.targets.first.scratch / "changes.json"
        path.write_text(to_json(self._changes))
        return path
