"""What the laps of a call come to."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field

from compileci.protocol.saved import CallOnDisk, Lap, Prepared

#: Below either, a call's time is mostly Python's and the dispatcher's.
FEW_ELEMENTS, FEW_SECONDS = 10_000, 50e-6
#: By what is timed, the factor within which two processes differ by chance.
NOISE = {"compiled": 1.1, "eager": 1.1, "compiling": 1.5}
_COMPILING_NOISE_SECONDS = 0.5
_LARGE = 1.5


@dataclass
class Timing:
    """One call, in one process. It has no laps if it has a problem."""

    call: CallOnDisk
    prepared: Prepared
    laps: list[Lap] = field(default_factory=list)

    @property
    def eager(self) -> float:
        """The seconds of a call."""
        return statistics.median(lap.eager for lap in self.laps)

    @property
    def compiled(self) -> float:
        """The same, once it has been compiled."""
        return statistics.median(lap.compiled for lap in self.laps)

    @property
    def speedups(self) -> list[float]:
        """The lower quartile of the laps, the median and the upper quartile."""
        return statistics.quantiles(lap.eager / lap.compiled for lap in self.laps)

    @property
    def pays_after(self) -> int | None:
        """The calls that save as much time as compiling took. None unless it is clearly faster."""
        is_faster = self.speedups[0] > 1 and self.eager > self.compiled
        saved = self.eager - self.compiled
        return math.ceil(self.prepared.compile_seconds / saved) if is_faster else None

    @property
    def is_too_small(self) -> bool:
        """Whether its figures say little about real inputs."""
        return self.prepared.largest < FEW_ELEMENTS or self.eager < FEW_SECONDS


def beyond_noise(head: Timing, base: Timing) -> dict[str, float]:
    """By key of NOISE, the change's time over the base's. Their laps have taken turns."""
    found = {}
    for side in ("compiled", "eager") if head.laps and base.laps else ():
        pairs = zip(head.laps, base.laps, strict=True)
        low, middle, high = statistics.quantiles(
            getattr(a, side) / getattr(b, side) for a, b in pairs
        )
        if low > NOISE[side] or high < 1 / NOISE[side]:
            found[side] = middle
    mine, theirs = head.prepared.compile_seconds, base.prepared.compile_seconds
    shorter, longer = sorted([mine, theirs])
    if shorter and longer > max(NOISE["compiling"] * shorter, shorter + _COMPILING_NOISE_SECONDS):
        found["compiling"] = mine / theirs
    return found


def confirmed(tries: list[dict[str, float]]) -> dict[str, float]:
    """The changes that every pair of processes has shown, in the same direction."""
    factors = {key: [each.get(key) for each in tries] for key in tries[0]}
    return {
        key: statistics.median(filter(None, found))
        for key, found in factors.items()
        if all(found) and len({factor > 1 for factor in found if factor}) == 1
    }


@dataclass
class Row:
    """One call, and what the base makes of it."""

    head: Timing
    #: None without a base, or if its tests do not make this call.
    base: Timing | None = None
    changes: dict[str, float] = field(default_factory=dict)

    @property
    def is_too_noisy(self) -> bool:
        """Whether no change could be confirmed, though a large one cannot be ruled out."""
        if self.changes or not (self.base and self.base.laps and self.head.laps):
            return False
        pairs = zip(self.head.laps, self.base.laps, strict=True)
        low, _, high = statistics.quantiles(a.compiled / b.compiled for a, b in pairs)
        return high > _LARGE or low < 1 / _LARGE
