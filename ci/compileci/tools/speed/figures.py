"""Computes speed-ups, and changes against the base, from the laps of a timed call."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field

from compileci.protocol.saved import CallOnDisk, Lap, PreparedCall

#: Below either limit, a call's time is mostly Python's and the dispatcher's.
FEW_ELEMENTS, FEW_SECONDS = 10_000, 50e-6
#: The factor within which two processes differ by chance, for each thing that is timed.
NOISE = {"compiled": 1.1, "eager": 1.1, "compiling": 1.5}
_COMPILING_NOISE_SECONDS = 0.5
#: The factor from which a change counts as large.
_LARGE_CHANGE = 1.5


@dataclass
class Timing:
    """The laps of one call in one process. There are none if `prepared` has a problem."""

    call: CallOnDisk
    prepared: PreparedCall
    laps: list[Lap] = field(default_factory=list)

    @property
    def eager(self) -> float:
        """Return the median seconds of the call in eager mode."""
        return statistics.median(lap.eager for lap in self.laps)

    @property
    def compiled(self) -> float:
        """Return the median seconds of the call once it has been compiled."""
        return statistics.median(lap.compiled for lap in self.laps)

    @property
    def speedups(self) -> list[float]:
        """Return the lower quartile, the median and the upper quartile of the laps' speed-ups."""
        return statistics.quantiles(lap.eager / lap.compiled for lap in self.laps)

    @property
    def pays_after(self) -> int | None:
        """Return how many calls save the time that compiling took.

        That is None unless the compiled call is clearly faster.
        """
        is_faster = self.speedups[0] > 1 and self.eager > self.compiled
        saved = self.eager - self.compiled
        return math.ceil(self.prepared.compile_seconds / saved) if is_faster else None

    @property
    def is_too_small(self) -> bool:
        """Return whether the call is so small that its figures say little about real inputs."""
        return self.prepared.largest < FEW_ELEMENTS or self.eager < FEW_SECONDS


def changes_beyond_noise(head: Timing, base: Timing) -> dict[str, float]:
    """Return the change's time over the base's, for each key of `NOISE` that differs beyond noise.

    Laps are compared in pairs, since the two sides took turns.
    """
    ratios = {}
    for side in ("compiled", "eager") if head.laps and base.laps else ():
        pairs = zip(head.laps, base.laps, strict=True)
        low, middle, high = statistics.quantiles(
            getattr(a, side) / getattr(b, side) for a, b in pairs
        )
        if low > NOISE[side] or high < 1 / NOISE[side]:
            ratios[side] = middle
    on_head, on_base = head.prepared.compile_seconds, base.prepared.compile_seconds
    shorter, longer = sorted([on_head, on_base])
    if shorter and longer > max(NOISE["compiling"] * shorter, shorter + _COMPILING_NOISE_SECONDS):
        ratios["compiling"] = on_head / on_base
    return ratios


def confirmed_changes(tries: list[dict[str, float]]) -> dict[str, float]:
    """Return the changes that every pair of processes has shown, in the same direction."""
    factors = {key: [each.get(key) for each in tries] for key in tries[0]}
    return {
        key: statistics.median(filter(None, seen))
        for key, seen in factors.items()
        if all(seen) and len({factor > 1 for factor in seen if factor}) == 1
    }


@dataclass
class Row:
    """One call's timing, beside its timing on the base."""

    head: Timing
    #: The base's timing, or None if there is no base or its tests do not make this call.
    base: Timing | None = None
    #: The confirmed changes, each as the change's time over the base's.
    changes: dict[str, float] = field(default_factory=dict)

    @property
    def is_too_noisy(self) -> bool:
        """Return whether no change could be confirmed, though a large one cannot be ruled out."""
        if self.changes or not (self.base and self.base.laps and self.head.laps):
            return False
        pairs = zip(self.head.laps, self.base.laps, strict=True)
        low, _, high = statistics.quantiles(a.compiled / b.compiled for a, b in pairs)
        return high > _LARGE_CHANGE or low < 1 / _LARGE_CHANGE
