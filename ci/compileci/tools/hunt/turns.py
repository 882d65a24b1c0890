"""Decides which subject is hunted next, for several threads at once."""

from __future__ import annotations

import random
import threading
from dataclasses import dataclass

from compileci.common import files
from compileci.protocol.saved import CallOnDisk, Round
from compileci.results.hunts import SubjectEffort

#: A subject is given up when its count of empty or of failed rounds reaches these limits.
_MAX_EMPTY, _MAX_FAILED = 30, 4
#: The most saved calls that a round makes in a row.
_MAX_CALLS = 4


@dataclass
class _SubjectState:
    """A subject's saved calls, and how its hunt stands."""

    calls: list[CallOnDisk]
    hunted: SubjectEffort
    rounds: int = 0
    #: The rounds that have begun and not ended.
    running: int = 0
    #: The latest rounds in a row in which nothing could be compared.
    empty: int = 0
    #: The rounds with errors or deaths since the last one that compared something without any.
    failed: int = 0


class Turns:
    """Gives each subject the same time. Subjects that have changed or are new go first."""

    def __init__(
        self, calls: dict[str, list[CallOnDisk]], earlier: dict[str, tuple[str, float]], seed: int
    ) -> None:
        """Order the subjects for their first turns.

        `earlier` has, by subject, the digest of its code in earlier hunts and the seconds spent on
        that code.
        """
        self._seed = seed
        self._lock = threading.Lock()
        codes = {name: files.digest(sorted({c.code for c in own})) for name, own in calls.items()}

        def rank(name: str) -> tuple[bool, float]:
            code, seconds = earlier.get(name, (codes[name], 0.0))
            return code == codes[name], seconds if code == codes[name] else 0.0

        names = sorted(random.Random(seed).sample(sorted(calls), len(calls)), key=rank)
        self.subjects = {
            name: _SubjectState(calls[name], SubjectEffort(code=codes[name])) for name in names
        }

    def next_round(self) -> tuple[Round, CallOnDisk] | None:
        """Return the next round and the call that it varies, or None if no subject is left."""
        with self._lock:
            left = {
                name: each
                for name, each in self.subjects.items()
                if each.empty < _MAX_EMPTY and each.failed < _MAX_FAILED
            }
            if not left:
                return None
            name = min(left, key=lambda name: (left[name].running, left[name].hunted.seconds))
            state = left[name]
            number, state.rounds = state.rounds, state.rounds + 1
            state.running += 1
        rng = random.Random(f"{self._seed} {name} {number}")
        calls = rng.sample(state.calls, min(_MAX_CALLS, len(state.calls)))
        return Round(name, [call.file for call in calls], self._seed, number), calls[0]

    def finish_round(
        self, subject: str, seconds: float, *, compared: int, has_failed: bool
    ) -> None:
        """Note how a round has gone."""
        with self._lock:
            state = self.subjects[subject]
            state.running -= 1
            state.hunted.seconds += seconds
            state.empty = 0 if compared else state.empty + 1
            if has_failed:
                state.failed += 1
            elif compared:
                state.failed = 0
