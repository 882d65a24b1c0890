"""In the eager pass, tell when a test calls a subject again on the same `self`, in the same way."""

from __future__ import annotations

import itertools
import weakref
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from compileci.harness.calls.observation import Observation
from compileci.protocol.counts import MOST_REPEATS

#: How many repeats of a call are noted beyond the budget, in the hope of a whole series.
_MOST_NOTES = 4 * (1 + MOST_REPEATS)
_numbers = itertools.count(1)


@dataclass
class _NotedSeries:
    """A noted call with its noted repeats."""

    number: int = field(default_factory=lambda: next(_numbers))
    length: int = 0
    #: A digest of the state that the last call has left in objects other than `self`.
    other_state: bytes | None = None


@dataclass
class _Owner:
    """An object that a subject is called on. All calls of a plain function share one."""

    #: The object, or a weak reference to it, which tells it from a later one at the same address.
    reference: object
    #: A digest of the state that the last call has left in the object, if that call was noted.
    state: bytes | None = None
    by_call: dict[Hashable, _NotedSeries] = field(default_factory=dict)


class RepeatTracker:
    """Finds the repeated calls of one subject in one test group."""

    def __init__(self, max_calls: int) -> None:
        """Ask for the repeats of at most `max_calls` different calls."""
        self._max_calls = max_calls
        self._owners: dict[int, _Owner] = {}
        self._asked: Counter[Hashable] = Counter()
        self._complete: set[Hashable] = set()

    def begin_test(self) -> None:
        """Forget the earlier calls, since only a repeat in the same test counts."""
        self._owners.clear()

    def wants(self, observation: Observation, call: Hashable) -> bool:
        """Return whether a call that is about to run is a repeat to note, whatever the budget.

        If the test has changed an object since the last call, a new series begins, because
        compiling again is then no fault.
        """
        owner, (state, other_state) = self._owner_of(observation), observation.signature.of_state()
        is_repeat = call in owner.by_call
        if observation.self_name and owner.state != state:
            owner.by_call = {each: _NotedSeries() for each in owner.by_call}
        if not is_repeat or owner.by_call[call].other_state != other_state:
            owner.by_call[call] = _NotedSeries()
        owner.state = owner.by_call[call].other_state = None
        has_room = call in self._asked or len(self._asked) < self._max_calls
        if not (is_repeat and has_room) or call in self._complete:
            return False
        self._asked[call] += 1
        return self._asked[call] <= _MOST_NOTES

    def add(self, observation: Observation, call: Hashable) -> int:
        """Add a noted call that has returned to its series, and return the number of that."""
        owner = self._owner_of(observation)
        series = owner.by_call[call]
        series.length += 1
        owner.state, series.other_state = observation.signature.of_state()
        if series.length > MOST_REPEATS:
            self._complete.add(call)
        return series.number

    def _owner_of(self, observation: Observation) -> _Owner:
        given = observation.contents.roots.get(observation.self_name or "")
        owner = self._owners.get(id(given))
        if owner is None or (
            type(owner.reference) is weakref.ref and owner.reference() is not given
        ):
            reference = weakref.ref(given) if type(given).__weakrefoffset__ else given
            owner = self._owners[id(given)] = _Owner(reference)
        return owner
