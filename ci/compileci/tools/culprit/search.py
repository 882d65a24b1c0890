"""Find where a row of builds turns from good to bad: answers in, the next question out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

#: Passes that the last good build must have, even if the test has never been seen to flake.
CONFIRMATIONS = 3
MAX_REPEATS = 20
#: The chance that a bad build is taken for good, which the number of repeats is chosen for.
_RISK = 0.002


class Tried(BaseModel):
    """What one build has done so far."""

    passes: int = 0
    #: Runs that failed with the cause that is being followed.
    failures: int = 0
    #: Why it cannot be judged: it does not install, or fails with another cause.
    skipped: str | None = None
    packages: dict[str, str] = {}
    torch_commit: str | None = None

    @property
    def state(self) -> Literal["bad", "good", "skipped", "untried"]:
        """One failure makes it bad, whatever else it has done."""
        if self.failures:
            return "bad"
        return "skipped" if self.skipped else "good" if self.passes else "untried"


def repeats(tried: Sequence[Tried]) -> int:
    """How often a build must pass to count as good, given how reliably the bad ones fail."""
    bad = [build for build in tried if build.failures]
    passes, failures = sum(b.passes for b in bad), sum(b.failures for b in bad)
    if not passes:
        return 1
    return min(
        MAX_REPEATS, math.ceil(math.log(_RISK) / math.log((passes + 1) / (passes + failures + 1)))
    )


def bounds(tried: Sequence[Tried]) -> tuple[int, int]:
    """The first bad build, counted from the good end, and the last good one before it."""
    bad = next(index for index, build in enumerate(tried) if build.state == "bad")
    return max((index for index in range(bad) if tried[index].state == "good"), default=0), bad


def next_to_try(tried: Sequence[Tried], at_least: int = 1) -> int | None:
    """The build to run the test on now, or None when the search is over.

    The row starts with a good build, and ends with a bad one. A build that has passed by luck
    ends up as the last good one, where it is tried again, so the search finds its way back.
    """
    good, bad = bounds(tried)
    if bad == 0:
        return None
    needed = max(at_least, repeats(tried))
    if tried[good].state == "good" and tried[good].passes < needed:
        return good
    if between := [index for index in range(good + 1, bad) if tried[index].state == "untried"]:
        return between[len(between) // 2]
    return good if tried[good].state == "good" and tried[good].passes < CONFIRMATIONS else None
