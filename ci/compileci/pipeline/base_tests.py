"""Chooses which of the base's tests a shard runs.

Together the shards must run enough of them for the fold to judge graph breaks and coverage.
"""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace

from compileci.protocol import coverage
from compileci.protocol.groups import is_under
from compileci.results import subjects
from compileci.results.header import CompiledSubject, Header
from compileci.results.outcomes import Result


@dataclass(frozen=True)
class BaseTestQuery:
    """The tests that one shard wants run on the base."""

    #: The shard's header, which lists the tests of every shard.
    header: Header
    #: Tests of the change to run on the base, as far as the base has them.
    tests: list[str]
    #: The failed tests that pass when run alone.
    by_order: list[str] = field(default_factory=list)
    #: What each worker ran, up to its last test of `by_order`.
    sequences: list[list[str]] = field(default_factory=list)
    #: The tests with a graph break or a recompile, and what each of the change's workers has run.
    costly: list[str] = field(default_factory=list)
    workers: list[list[str]] = field(default_factory=list)
    #: The files and folders that the change skips as a whole. The first shard adds their tests.
    skipped_files: list[str] = field(default_factory=list)
    #: Whether to add the shard's share of all the base's tests.
    wants_its_share: bool = False
    #: Whether to add the tests that only the base has, since a graph break may have shown in them.
    wants_the_lost: bool = False

    #: Under a time limit: the shard's results, the subjects with a failure that may be old, and
    #: the tests of which only the ledger is needed.
    results_of_the_change: dict[str, Result] = field(default_factory=dict)
    faulty: set[str] = field(default_factory=set)
    to_survey: list[str] = field(default_factory=list)

    def under_a_time_limit(self, results: dict[str, Result], faulty: set[str]) -> BaseTestQuery:
        """Add the tests that may have lost calls. One that was not compiled is only surveyed."""
        uncompared = subjects.uncompared_subjects(results).keys()
        to_compile, to_survey = list(self.tests), list[str]()
        for test, result in results.items():
            if result.graphs and not uncompared.isdisjoint(result.reach or ()):
                to_compile.append(test)
            elif result.failures or subjects.has_blind_spots(result):
                (to_compile if result.graphs else to_survey).append(test)
        return replace(
            self,
            tests=to_compile,
            results_of_the_change=results,
            faulty=faulty,
            to_survey=to_survey,
        )

    def worth_compiling(self, tests: list[str]) -> list[str]:
        """Return those of the tests that the change has compiled, or that are in doubt there."""
        results, asked = self.results_of_the_change, set(self.tests)
        return [
            test
            for test in tests
            if (result := results.get(test)) and result.status != "skipped"
            if result.graphs or test in asked
        ]

    def worth_a_survey(self, units: dict[str, str], to_compile: list[str]) -> list[str]:
        """Return the base's tests of which the ledger will do, such as those that are skipped."""
        wanted = {*self.select_tests(units), *self.to_survey}.difference(to_compile)
        return [test for test in units if test in wanted]

    def follow_up(self, answers: dict[str, Result], units: dict[str, str]) -> list[str]:
        """Return the base's further tests of each subject that looks worse after the first ones.

        So a limit changes no verdict: one of those may show that a graph break or a fault is old.
        """
        results = self.results_of_the_change
        before, now = subjects.compiled_subjects(answers), subjects.compiled_subjects(results)
        doubtful = self.faulty | {
            name for name, each in now.items() if _costs(each) - _costs(before.get(name))
        }
        if not doubtful:
            return []
        planned = set(itertools.chain(*self.header.planned))
        calling = {
            test
            for test, result in results.items()
            for name, counts in (result.reach or {}).items()
            if name in doubtful and coverage.count_compilable(counts)
        }
        return [t for t in units if t not in answers and (t in calling or t not in planned)]

    def select_tests(self, units: dict[str, str]) -> list[str]:
        """Return the tests to run, out of those that the base has collected.

        `units` maps each of the base's tests to its unit: the id of the tests that must run with
        it.
        """
        planned = self.header.planned
        shard_of = {test: shard for shard, tests in enumerate(planned, 1) for test in tests}
        chosen = [test for test in self.tests if test in units]
        if self.header.shard == 1:
            chosen += [test for test in units if is_under(test, self.skipped_files)]
        if self.wants_its_share:
            shards = _assign_units(units, shard_of, len(planned))
            chosen += [test for test, unit in units.items() if shards[unit] == self.header.shard]
        elif self.wants_the_lost:
            chosen += [test for test in units if test not in shard_of]
        return list(dict.fromkeys(chosen))


def _costs(subject: CompiledSubject | None) -> Counter[str]:
    """Count a subject's graph breaks by their reason, and its recompiles by their call."""
    if subject is None:
        return Counter()
    recompiles = {each.call for each in subject.repeated if each.recompiles}
    return Counter([*(each.reason for each in subject.breaks), *recompiles])


def _assign_units(units: dict[str, str], shard_of: dict[str, int], shards: int) -> dict[str, int]:
    """Assign each of the base's units to a shard, in a way that all shards agree on.

    A unit goes to the shard that runs it on the change. The others are dealt out in turn.
    """
    assigned = {units[test]: shard_of[test] for test in sorted(units) if test in shard_of}
    unassigned = sorted(set(units.values()) - assigned.keys())
    return assigned | dict(zip(unassigned, itertools.cycle(range(1, shards + 1))))
