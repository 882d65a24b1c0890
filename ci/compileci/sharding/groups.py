"""Split tests of which some must stay with others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from compileci.sharding.split import split


def split_keeping(
    seconds: Mapping[str, float], shards: int, unit_of: Mapping[str, str]
) -> list[list[str]]:
    """As `split`, but each unit goes to one shard, as a whole."""
    units: dict[str, list[str]] = defaultdict(list)
    for test in sorted(seconds):
        units[unit_of[test]].append(test)
    totals = {unit: sum(seconds[test] for test in tests) for unit, tests in units.items()}
    return [[test for unit in part for test in units[unit]] for part in split(totals, shards)]
