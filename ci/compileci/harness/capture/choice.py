"""Choose which calls of a test group are compiled.

A call is always compiled if it brings its subject a new feature: a line of the project that it
runs, or the dtypes, ranks, layouts and modes that it is made with. `max_compiles` bounds the rest.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class CallProfile(NamedTuple):
    """The properties that tell a call from the other calls of its subject."""

    features: frozenset[Hashable]
    #: Calls of one kind have the same features, flags and strings.
    kind: Hashable
    #: Calls with one signature also have the same sizes and numbers, and share a graph.
    signature: Hashable


class RecordingBudget:
    """Limits the calls that the eager pass records for one subject, to all that may be chosen."""

    def __init__(self, compiles: int) -> None:
        self._compiles = compiles
        self._features: set[Hashable] = set()
        self._seen: dict[Hashable, Counter[Hashable]] = {}
        #: How many more kinds, and how many more signatures of a known kind, may be recorded.
        self._kinds_left = self._signatures_left = compiles

    def admits(self, call: CallProfile) -> bool:
        """Return whether a call should be recorded."""
        if not call.features <= self._features:
            return True
        alike = self._seen.get(call.kind)
        if not alike:
            return self._kinds_left > 0
        if call.signature not in alike:
            return self._signatures_left > 0
        calls = sum(each.total() for each in self._seen.values())
        return alike[call.signature] < 2 or calls < self._compiles

    def add(self, call: CallProfile) -> None:
        """Count a call that has been recorded."""
        alike = self._seen.setdefault(call.kind, Counter())
        if call.features <= self._features:
            self._kinds_left -= not alike
            self._signatures_left -= bool(alike) and call.signature not in alike
        self._features |= call.features
        alike[call.signature] += 1


def choose_calls(calls: Iterable[tuple[CallProfile, T]], compiles: int) -> list[T]:
    """Choose each call with a new feature, then other kinds, other signatures and repeats.

    A repeat costs no compile. Each signature gets one, and more while there are fewer calls
    than `compiles`.
    """
    features: set[Hashable] = set()
    kinds: dict[Hashable, dict[Hashable, list[T]]] = defaultdict(lambda: defaultdict(list))
    novel = set()
    for profile, call in calls:
        if not profile.features <= features:
            features |= profile.features
            novel.add((profile.kind, profile.signature))
        kinds[profile.kind][profile.signature].append(call)
    # The kinds take turns, so that each gets a signature before any gets a second.
    keys = _interleave([(kind, each) for each in alike] for kind, alike in kinds.items())
    within_budget = [key for key in keys if key not in novel][:compiles]
    chosen = novel.union(within_budget)
    by_signature = [kinds[kind][each] for kind, each in keys if (kind, each) in chosen]
    with_one_repeat = sum(len(same[:2]) for same in by_signature)
    return _interleave(by_signature)[: max(with_one_repeat, compiles)]


def _interleave(lists: Iterable[list[T]]) -> list[T]:
    """Return the first item of each list, then the second of each, and so on."""
    return [item for row in itertools.zip_longest(*lists) for item in row if item is not None]
