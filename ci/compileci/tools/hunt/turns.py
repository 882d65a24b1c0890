"""Which subject is hunted next. Several threads ask."""

from __future__ import annotations

import random
import threading
from dataclasses import dataclass

from compileci.common import files
from compileci.protocol.saved import CallOnDisk, Round
from compileci.results.hunts import Hunted

#: A subject is given up after so many rounds in a row in which nothing could be compared, and
#: after so many errors or deaths without a round in between that had none.
_MOST_EMPTY, _MOST_FAILED = 30, 4
#: A round may make so many saved calls in a row.
_CALLS = 4


@dataclass
class Quarry:
    """A subject, and how its hunt stands."""

    calls: list[CallOnDisk]
    hunted: Hunted
    rounds: int = 0
    running: int = 0
    empty: int = 0
    failed: int = 0


class Turns:
    """Each subject gets the same time. Those that are new or have changed have their turn first."""

    def __init__(
        self, calls: dict[str, list[CallOnDisk]], earlier: dict[str, tuple[str, float]], seed: int
    ) -> None:
        """`earlier` has, by subject, the digest of its code and the seconds spent on that."""
        self._seed = seed
        self._lock = threading.Lock()
        codes = {name: files.digest(sorted({c.code for c in own})) for name, own in calls.items()}

        def rank(name: str) -> tuple[bool, float]:
            code, seconds = earlier.get(name, (codes[name], 0.0))
            return code == codes[name], seconds if code == codes[name] else 0.0

        names = sorted(random.Random(seed).sample(sorted(calls), len(calls)), key=rank)
        self.quarries = {name: Quarry(calls[name], Hunted(code=codes[name])) for name in names}

    def next(self) -> tuple[Round, CallOnDisk] | None:
        """With the saved call that it varies. None if every subject has been given up."""
        with self._lock:
            left = {
                name: each
                for name, each in self.quarries.items()
                if each.empty < _MOST_EMPTY and each.failed < _MOST_FAILED
            }
            if not left:
                return None
            name = min(left, key=lambda name: (left[name].running, left[name].hunted.seconds))
            quarry = left[name]
            number, quarry.rounds = quarry.rounds, quarry.rounds + 1
            quarry.running += 1
        rng = random.Random(f"{self._seed} {name} {number}")
        calls = rng.sample(quarry.calls, min(_CALLS, len(quarry.calls)))
        return Round(name, [call.file for call in calls], self._seed, number), calls[0]

    def done(self, subject: str, seconds: float, *, compared: int, has_failed: bool) -> None:
        """After a round."""
        with self._lock:
            quarry = self.quarries[subject]
            quarry.running -= 1
            quarry.hunted.seconds += seconds
            quarry.empty = 0 if compared else quarry.empty + 1
            if has_failed:
                quarry.failed += 1
            elif compared:
                quarry.failed = 0
