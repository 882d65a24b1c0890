"""Split tests into shards of equal length."""

from __future__ import annotations

import bisect
import heapq
import math
from collections.abc import Mapping

#: Whole numbers, so that no machine rounds a sum differently.
_Shard = list[tuple[int, str]]
_MAX_EXCHANGES = 200


def split(seconds: Mapping[str, float], shards: int) -> list[list[str]]:
    """Each test in exactly one shard, longest first. The mapping's order does not matter."""
    tests = sorted(((max(1, round(s * 1e6)), test) for test, s in seconds.items()), key=_longest)
    parts: list[_Shard] = [[] for _ in range(shards)]
    lightest = [(0, index) for index in range(shards)]
    for test in tests:
        load, index = lightest[0]
        parts[index].append(test)
        heapq.heapreplace(lightest, (load + test[0], index))
    for _ in range(_MAX_EXCHANGES):
        if not _relieve_the_slowest(parts):
            break
    return [[test for _, test in sorted(part, key=_longest)] for part in parts]


def _longest(test: tuple[int, str]) -> tuple[int, str]:
    return -test[0], test[1]


def _relieve_the_slowest(parts: list[_Shard]) -> bool:
    """Swap a test of the slowest shard for a shorter one. It matters when few tests dominate."""
    loads = [sum(time for time, _ in part) for part in parts]
    slowest = loads.index(max(loads))
    if loads[slowest] * len(parts) <= sum(loads) * 1.001:
        return False
    for other in sorted(range(len(parts)), key=loads.__getitem__):
        gap = loads[slowest] - loads[other]
        theirs = sorted(parts[other])
        swaps = []
        for mine in parts[slowest]:
            at = bisect.bisect(theirs, (mine[0] - gap // 2, ""))
            swaps += [
                (abs(gap - 2 * (mine[0] - shorter[0])), mine, shorter)
                for shorter in theirs[max(0, at - 1) : at + 1]
                if 0 < mine[0] - shorter[0] < gap
            ]
        if swaps:
            _, mine, shorter = min(swaps)
            parts[slowest][parts[slowest].index(mine)] = shorter
            parts[other][parts[other].index(shorter)] = mine
            return True
    return False


def predict(seconds: list[float], workers: int) -> float:
    """How long a machine needs for these tests."""
    return max(sum(seconds) / workers, *seconds) if seconds else 0.0


def shard_count(seconds: list[float], workers: int, target: float, setup: float, most: int) -> int:
    """The fewest shards that meet the target, set-up included, or else the fewest that help."""
    room = max(target - setup, *seconds, 1e-9)
    return max(1, min(math.ceil(sum(seconds) / workers / room), len(seconds), most))
