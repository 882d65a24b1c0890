"""Which of the base's tests a shard runs, so that the fold can judge graph breaks and coverage."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from compileci.protocol.groups import is_under
from compileci.results.header import Header


@dataclass(frozen=True)
class Question:
    """What one shard wants to know of the base."""

    #: The shard's own header, which has every shard's tests.
    header: Header
    #: The change's tests to run there, as far as the base has them.
    tests: list[str]
    #: Those that pass alone, and what their workers ran up to them.
    by_order: list[str] = field(default_factory=list)
    sequences: list[list[str]] = field(default_factory=list)
    #: The files and folders that the change skips as a whole. The first shard adds their tests.
    skipped_files: list[str] = field(default_factory=list)
    #: Whether to add the shard's share of all that the base has.
    wants_its_share: bool = False
    #: Whether to add the tests that the change lacks, where those with graph breaks may have been.
    wants_the_lost: bool = False

    def among(self, units: dict[str, str]) -> list[str]:
        """Given the base's tests, each with the id of what it is never parted from."""
        planned = self.header.planned
        shard_of = {test: shard for shard, tests in enumerate(planned, 1) for test in tests}
        chosen = [test for test in self.tests if test in units]
        if self.header.shard == 1:
            chosen += [test for test in units if is_under(test, self.skipped_files)]
        if self.wants_its_share:
            shards = _shards_of(units, shard_of, len(planned))
            chosen += [test for test, unit in units.items() if shards[unit] == self.header.shard]
        elif self.wants_the_lost:
            chosen += [test for test in units if test not in shard_of]
        return list(dict.fromkeys(chosen))


def _shards_of(units: dict[str, str], shard_of: dict[str, int], shards: int) -> dict[str, int]:
    """A unit goes where the change has it, and the others in turn. All shards come to the same."""
    found = {units[test]: shard_of[test] for test in sorted(units) if test in shard_of}
    others = sorted(set(units.values()) - found.keys())
    return found | dict(zip(others, itertools.cycle(range(1, shards + 1))))
