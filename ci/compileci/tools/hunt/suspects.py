"""Decides which failure of a hunt is confirmed next, and keeps confirming within its time."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from compileci.causes import identity
from compileci.causes.cause import Cause
from compileci.protocol.saved import CallOnDisk, Round, Step

#: How often, in all, a failure is tried if it is not confirmed.
_TRIES = 2


@dataclass(frozen=True)
class Suspect:
    """A failure in a round, before it is confirmed."""

    round: Round
    call: CallOnDisk
    steps: list[Step]
    cause: Cause

    def is_like(self, subject: str, cause: str) -> bool:
        """Return whether this suspect and a cause in a subject would be one finding."""
        return subject == self.round.subject and identity.is_alike(self.cause.text, cause)

    @property
    def kind(self) -> str:
        """Return the cause without its subject. Suspects of one kind may well be one fault."""
        text = identity.without_numbers(self.cause.text)
        return text.removeprefix(f"mismatch in {self.round.subject}")


@dataclass
class Suspects:
    """The suspects that wait. Several threads share it."""

    #: The seconds that are left for confirming, summed over all threads.
    seconds: float
    waiting: list[Suspect] = field(default_factory=list)
    #: The subject and the cause of each that waits, is being tried or is settled.
    claimed: list[tuple[str, str]] = field(default_factory=list)
    #: The same of each that was tried in vain.
    _failed: list[tuple[str, str]] = field(default_factory=list)
    #: The subject and the kind of each suspect that has been taken.
    _taken: list[tuple[str, str]] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def claim(self, suspect: Suspect) -> bool:
        """Return whether a suspect is the first of its like. The later ones are then not."""
        with self._lock:
            is_first = not any(suspect.is_like(*each) for each in self.claimed)
            self.claimed += [(suspect.round.subject, suspect.cause.text)] * is_first
            return is_first

    def release(self, suspect: Suspect) -> None:
        """Note that a suspect was not confirmed, so that the next of its like may be tried."""
        with self._lock:
            self._failed.append(key := (suspect.round.subject, suspect.cause.text))
            if sum(suspect.is_like(*each) for each in self._failed) < _TRIES:
                self.claimed.remove(key)

    def take(self, *, is_late: bool) -> Suspect | None:
        """Return the suspect that is least like the earlier ones, while there is time.

        One with the subject or the kind of an earlier one waits until it is late, so that a fault
        which shows in many ways cannot use up the time of the others.
        """

        def count_alike(suspect: Suspect) -> int:
            subject, kind = suspect.round.subject, suspect.kind
            return sum((subject == name) + (kind == other) for name, other in self._taken)

        with self._lock:
            best = min(self.waiting, key=count_alike, default=None)
            if best is None or self.seconds <= 0 or (count_alike(best) and not is_late):
                return None
            self.waiting = [each for each in self.waiting if each is not best]
            self._taken.append((best.round.subject, best.kind))
            return best

    def add(self, suspect: Suspect) -> None:
        with self._lock:
            self.waiting.append(suspect)

    def spend(self, seconds: float) -> None:
        with self._lock:
            self.seconds -= seconds
