"""Decides which build to try next, to find where a row of builds turns from good to bad."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

#: Passes that the last good build must have, even if the test has never been seen to flake.
_CONFIRMATIONS = 3
_MAX_REPEATS = 20
#: The chance that a bad build is taken for good, which the number of repeats is chosen for.
_RISK = 0.002


class BuildTally(BaseModel):
    """What one build has done so far."""

    passes: int = 0
    #: Runs that failed with the cause that is being followed.
    failures: int = 0
    #: Why the build cannot be judged: it does not install, or fails with another cause.
    skipped: str | None = None
    packages: dict[str, str] = {}
    torch_commit: str | None = None

    @property
    def state(self) -> Literal["bad", "good", "skipped", "untried"]:
        """Return how the build counts. One failure makes it bad, whatever else it has done."""
        if self.failures:
            return "bad"
        return "skipped" if self.skipped else "good" if self.passes else "untried"


def count_passes_needed(tried: Sequence[BuildTally]) -> int:
    """Return how often a build must pass to count as good, given how reliably the bad ones fail."""
    bad = [build for build in tried if build.failures]
    passes, failures = sum(b.passes for b in bad), sum(b.failures for b in bad)
    if not passes:
        return 1
    chance_of_a_lucky_pass = (passes + 1) / (passes + failures + 1)
    return min(_MAX_REPEATS, math.ceil(math.log(_RISK) / math.log(chance_of_a_lucky_pass)))


def find_bounds(tried: Sequence[BuildTally]) -> tuple[int, int]:
    """Return the indexes of the last good build before the first bad one, and of that bad one."""
    bad = next(index for index, build in enumerate(tried) if build.state == "bad")
    return max((index for index in range(bad) if tried[index].state == "good"), default=0), bad


def next_to_try(tried: Sequence[BuildTally], at_least: int = 1) -> int | None:
    """Return the index of the build to run the test on now, or None when the search is over.

    The row starts with a good build, and ends with a bad one. A build that has passed by luck ends
    up as the last good one, where it is tried again, so the search finds its way back. `at_least`
    is the fewest passes that make a build good.
    """
    good, bad = find_bounds(tried)
    if bad == 0:
        return None
    needed = max(at_least, count_passes_needed(tried))
    if tried[good].state == "good" and tried[good].passes < needed:
        return good
    if between := [index for index in range(good + 1, bad) if tried[index].state == "untried"]:
        return between[len(between) // 2]
    return good if tried[good].state == "good" and tried[good].passes < _CONFIRMATIONS else None
