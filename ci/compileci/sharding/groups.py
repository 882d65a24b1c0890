"""Split tests of which some must stay with the other cases of their parametrised test."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

from compileci.protocol.groups import group_of
from compileci.sharding.split import split


def split_keeping(
    seconds: Mapping[str, float], shards: int, together: Collection[str]
) -> list[list[str]]:
    """As `split`, but each test group among `together` goes to one shard, as a whole."""
    units: dict[str, list[str]] = defaultdict(list)
    for test in sorted(seconds):
        units[group_of(test) if test in together else test].append(test)
    totals = {unit: sum(seconds[test] for test in tests) for unit, tests in units.items()}
    return [[test for unit in part for test in units[unit]] for part in split(totals, shards)]
