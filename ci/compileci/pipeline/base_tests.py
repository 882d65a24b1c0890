"""Chooses which of the base's tests a shard runs.

Together the shards must run enough of them for the fold to judge graph breaks and coverage.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from compileci.protocol.groups import is_under
from compileci.results.header import Header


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
    #: The files and folders that the change skips as a whole. The first shard adds their tests.
    skipped_files: list[str] = field(default_factory=list)
    #: Whether to add the shard's share of all the base's tests.
    wants_its_share: bool = False
    #: Whether to add the tests that only the base has, since a graph break may have shown in them.
    wants_the_lost: bool = False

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


def _assign_units(units: dict[str, str], shard_of: dict[str, int], shards: int) -> dict[str, int]:
    """Assign each of the base's units to a shard, in a way that all shards agree on.

    A unit goes to the shard that runs it on the change. The others are dealt out in turn.
    """
    assigned = {units[test]: shard_of[test] for test in sorted(units) if test in shard_of}
    unassigned = sorted(set(units.values()) - assigned.keys())
    return assigned | dict(zip(unassigned, itertools.cycle(range(1, shards + 1))))
