"""Splits tests into shards that take equally long."""

from __future__ import annotations

import bisect
import heapq
import math
from collections.abc import Mapping

#: A shard's tests, each after its time in whole microseconds, so that all machines sum alike.
_Shard = list[tuple[int, str]]
_MAX_SWAPS = 200


def split(seconds: Mapping[str, float], shards: int) -> list[list[str]]:
    """Put each test into exactly one shard, and order each shard longest first.

    The result does not depend on the order of the mapping.
    """
    tests = sorted(
        ((max(1, round(s * 1e6)), test) for test, s in seconds.items()), key=_longest_first
    )
    parts: list[_Shard] = [[] for _ in range(shards)]
    lightest = [(0, index) for index in range(shards)]
    for test in tests:
        load, index = lightest[0]
        parts[index].append(test)
        heapq.heapreplace(lightest, (load + test[0], index))
    for _ in range(_MAX_SWAPS):
        if not _relieve_slowest(parts):
            break
    return [[test for _, test in sorted(part, key=_longest_first)] for part in parts]


def _longest_first(test: tuple[int, str]) -> tuple[int, str]:
    return -test[0], test[1]


def _relieve_slowest(parts: list[_Shard]) -> bool:
    """Swap a test of the slowest shard for a shorter one, and return whether a swap was made.

    Swapping matters when a few tests dominate. The best swap moves half of the gap between the two
    shards.
    """
    loads = [sum(time for time, _ in part) for part in parts]
    slowest = loads.index(max(loads))
    if loads[slowest] * len(parts) <= sum(loads) * 1.001:
        return False
    for other in sorted(range(len(parts)), key=loads.__getitem__):
        gap = loads[slowest] - loads[other]
        candidates = sorted(parts[other])
        swaps = []
        for longer in parts[slowest]:
            at = bisect.bisect(candidates, (longer[0] - gap // 2, ""))
            swaps += [
                (abs(gap - 2 * (longer[0] - shorter[0])), longer, shorter)
                for shorter in candidates[max(0, at - 1) : at + 1]
                if 0 < longer[0] - shorter[0] < gap
            ]
        if swaps:
            _, longer, shorter = min(swaps)
            parts[slowest][parts[slowest].index(longer)] = shorter
            parts[other][parts[other].index(shorter)] = longer
            return True
    return False


def predict_seconds(seconds: list[float], workers: int) -> float:
    """Return the seconds that one machine needs for tests of these lengths."""
    return max(sum(seconds) / workers, *seconds) if seconds else 0.0


def count_shards(seconds: list[float], workers: int, target: float, setup: float, most: int) -> int:
    """Return the fewest shards that finish within `target` seconds, `setup` included.

    If one test alone takes longer, its time is the target, since more shards would not help.
    """
    seconds_per_shard = max(target - setup, *seconds, 1e-9)
    return max(1, min(math.ceil(sum(seconds) / workers / seconds_per_shard), len(seconds), most))
