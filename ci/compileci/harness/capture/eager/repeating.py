"""In the eager pass, tell when a test calls a subject again on the same `self`, in the same way."""

from __future__ import annotations

import itertools
import weakref
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from compileci.harness.calls.observation import Observation
from compileci.protocol.counts import MOST_REPEATS

#: Beyond the budget, so many repeats of a call are noted in the hope of a whole series.
_MOST_NOTES = 4 * (1 + MOST_REPEATS)
_numbers = itertools.count(1)


@dataclass
class _Series:
    """A noted call with its noted repeats."""

    number: int = field(default_factory=lambda: next(_numbers))
    length: int = 0
    #: A digest of the state that its last call has left in objects other than `self`.
    others: bytes | None = None


@dataclass
class _Owner:
    """An object that a subject is called on. All calls of a plain function share one."""

    #: So that another object at the same address is not taken for it.
    alive: object
    #: A digest of the state that the last call has left in it. None if that call was not noted.
    state: bytes | None = None
    by_call: dict[Hashable, _Series] = field(default_factory=dict)


class Repeating:
    """For one subject and one test group."""

    def __init__(self, most: int) -> None:
        """It asks for the repeats of at most so many different calls."""
        self._most = most
        self._owners: dict[int, _Owner] = {}
        self._asked: Counter[Hashable] = Counter()
        self._whole: set[Hashable] = set()

    def begin_test(self) -> None:
        """Only a repeat in the same test counts."""
        self._owners.clear()

    def wants(self, observation: Observation, call: Hashable) -> bool:
        """Before each call: whether it is a repeat that should be noted, whatever the budget.

        If the test has changed an object in between, compiling again is no fault.
        """
        owner, (state, others) = self._owner(observation), observation.signature.of_state()
        is_again = call in owner.by_call
        if observation.self_name and owner.state != state:
            owner.by_call = {each: _Series() for each in owner.by_call}
        if not is_again or owner.by_call[call].others != others:
            owner.by_call[call] = _Series()
        owner.state = owner.by_call[call].others = None
        has_room = call in self._asked or len(self._asked) < self._most
        if not (is_again and has_room) or call in self._whole:
            return False
        self._asked[call] += 1
        return self._asked[call] <= _MOST_NOTES

    def add(self, observation: Observation, call: Hashable) -> int:
        """After a noted call has returned: the number of its series."""
        owner = self._owner(observation)
        series = owner.by_call[call]
        series.length += 1
        owner.state, series.others = observation.signature.of_state()
        if series.length > MOST_REPEATS:
            self._whole.add(call)
        return series.number

    def _owner(self, observation: Observation) -> _Owner:
        given = observation.contents.roots.get(observation.self_name or "")
        owner = self._owners.get(id(given))
        if owner is None or (type(owner.alive) is weakref.ref and owner.alive() is not given):
            alive = weakref.ref(given) if type(given).__weakrefoffset__ else given
            owner = self._owners[id(given)] = _Owner(alive)
        return owner
