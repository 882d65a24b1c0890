"""Which calls of a test group are compiled. Each subject has a budget of its own."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")


class Room:
    """A call is noted as it happens, so the eager pass notes all that may yet be chosen."""

    def __init__(self, compiles: int) -> None:
        self._compiles = compiles
        self._seen: dict[Hashable, Counter[Hashable]] = {}

    def admits(self, kind: Hashable, signature: Hashable) -> bool:
        """Count a call, if there is room. It is twice the budget, since some calls will raise."""
        most, alike = 2 * self._compiles, self._seen.get(kind, Counter())
        if not alike:
            fits = len(self._seen) < most
        elif signature not in alike:
            fits = sum(len(each) - 1 for each in self._seen.values()) < most
        else:
            calls = sum(each.total() for each in self._seen.values())
            fits = alike[signature] < 2 or calls < self._compiles
        if fits:
            self._seen.setdefault(kind, alike)[signature] += 1
        return fits


def choose(calls: Iterable[tuple[Hashable, Hashable, T]], compiles: int) -> list[T]:
    """Given each call with its kind and signature: every kind once, other signatures, repeats.

    A repeat costs no compile. Each signature gets one, and more while there are fewer calls
    than `compiles`.
    """
    kinds: dict[Hashable, dict[Hashable, list[T]]] = defaultdict(lambda: defaultdict(list))
    for kind, signature, call in calls:
        kinds[kind][signature].append(call)
    signatures = _in_turn(list(alike.values()) for alike in kinds.values())[:compiles]
    twice = sum(len(same[:2]) for same in signatures)
    return _in_turn(signatures)[: max(twice, compiles)]


def _in_turn(lists: Iterable[list[T]]) -> list[T]:
    """The first of each, then the second of each, and so on."""
    return [item for row in itertools.zip_longest(*lists) for item in row if item is not None]


def repeated(series: Iterable[tuple[Hashable, list[T]]], repeats: int) -> list[list[T]]:
    """Given each call with its repeats in one test: for each such call, the first longest run."""
    found: dict[Hashable, list[T]] = {}
    for call, run in series:
        if len(run[: 1 + repeats]) > len(found.get(call, run[:1])):
            found[call] = run[: 1 + repeats]
    return list(found.values())
