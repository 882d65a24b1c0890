"""Estimates how long each test will take: measured, borrowed, stated, or else guessed."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from compileci.common import wildcard
from compileci.matrix.cells import Cell
from compileci.protocol.config import AXES
from compileci.results.cell_run import CellRun

#: How many of the newest runs are looked at.
WINDOW = 10
#: How many of a test's newest times go into its median.
_SAMPLES = 5
#: How much a difference on each axis changes a test's time, roughly.
_WEIGHTS = {"device": 8, "options": 8, "torch": 1} | {axis.name: axis.weight for axis in AXES}


def median_times(runs: Iterable[CellRun]) -> dict[str, float]:
    """Return the median of each test's recent times, from runs given newest first.

    A test that crashed or was skipped did not do its work. Times on a warm compile cache count only
    while there is no cold one, because every new nightly starts cold.
    """
    cold: dict[str, list[float]] = defaultdict(list)
    warm: dict[str, list[float]] = defaultdict(list)
    for run in islice(runs, WINDOW):
        cached = {test for header in run.headers for test in header.warm}
        for test, result in run.results.items():
            died = any(failure.death for failure in result.failures)
            did_its_work = result.status in ("passed", "failed") and not died
            if did_its_work and 0 <= result.seconds < math.inf:
                (warm if test in cached else cold)[test].append(result.seconds)
    return {test: round(statistics.median(s[:_SAMPLES]), 3) for test, s in (warm | cold).items()}


def sort_by_likeness(cell: Cell, others: Iterable[Cell]) -> list[Cell]:
    """Return the cells whose timings this one could borrow, most similar first."""

    def distance(other: Cell) -> tuple[int, bool, str]:
        total = sum(w for axis, w in _WEIGHTS.items() if cell.axes[axis] != other.axes[axis])
        return total, cell.config.builds_binaries != other.config.builds_binaries, other.name

    return sorted(others, key=distance)


def lookup(tests: Collection[str], timings: Mapping[str, float]) -> dict[str, float]:
    """Return the timings of these tests, even if they were recorded from another root folder."""
    by_tail: dict[str, list[float]] = defaultdict(list)
    for test in timings.keys() - tests:
        by_tail[_without_folder(test)].append(timings[test])
    found = {}
    for test in tests:
        if test in timings:
            found[test] = timings[test]
        elif len(same := by_tail.get(_without_folder(test), [])) == 1:
            found[test] = same[0]
    return found


def estimate_all(
    tests: Collection[str], known: Mapping[str, float], patterns: Mapping[str, float]
) -> dict[str, float]:
    """Return a time for every test: its own, its first pattern's, or the mean of the known ones."""
    mean = statistics.fmean(known.values()) if known else 1.0

    def guess(test: str) -> float:
        return next((s for glob, s in patterns.items() if wildcard.matches(glob, test)), mean)

    return {test: known[test] if test in known else guess(test) for test in tests}


def _without_folder(test: str) -> str:
    path, separator, rest = test.partition("::")
    return path.replace("\\", "/").rpartition("/")[2] + separator + rest
