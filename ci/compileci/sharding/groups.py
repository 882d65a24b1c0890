"""Splits tests into shards without parting those that must run together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from compileci.sharding.split import split


def split_by_unit(
    seconds: Mapping[str, float], shards: int, unit_of: Mapping[str, str]
) -> list[list[str]]:
    """Split tests as `split` does, but give all tests of one unit to the same shard."""
    units: dict[str, list[str]] = defaultdict(list)
    for test in sorted(seconds):
        units[unit_of[test]].append(test)
    totals = {unit: sum(seconds[test] for test in tests) for unit, tests in units.items()}
    return [[test for unit in part for test in units[unit]] for part in split(totals, shards)]
