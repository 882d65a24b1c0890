"""Find where compiling the same call of the same test takes far more work than on the base."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from compileci.protocol.counts import CompileWork
from compileci.results.outcomes import Result

#: A count has risen much if it is so many times the base's, and also larger by at least these.
TIMES = 1.5
_AT_LEAST = {"nodes": 10, "guards": 50, "kernels": 3}


class Rise(NamedTuple):
    """A large rise in the work of compiling one call."""

    subject: str
    test: str
    #: The fields of `CompileWork` that have risen much, each with its count before and after.
    counts: dict[str, tuple[int, int]]

    @property
    def factor(self) -> float:
        """Return the largest factor by which a count has risen."""
        return max(after / max(before, 1) for before, after in self.counts.values())

    def __str__(self) -> str:
        return ", ".join(f"{name} {old:,} → {new:,}" for name, (old, new) in self.counts.items())


def find_rises(
    results: Mapping[str, Result], on_base: Callable[[str], Result | None]
) -> list[Rise]:
    """Return the largest rise of each subject that has one."""
    found = sorted(_all_rises(results, on_base), key=lambda rise: rise.factor)
    return list({rise.subject: rise for rise in found}.values())


def _all_rises(
    results: Mapping[str, Result], on_base: Callable[[str], Result | None]
) -> Iterator[Rise]:
    for test, result in results.items():
        if not (result.graphs and result.graphs.work and result.status == "passed"):
            continue
        before = on_base(test)
        if not (before and before.graphs and before.status == "passed"):
            continue
        earlier = {(subject, call): work for subject, call, work in before.graphs.work}
        for subject, call, work in result.graphs.work:
            if counts := _risen_counts(earlier.get((subject, call), work), work):
                yield Rise(subject, test, counts)


def _risen_counts(before: CompileWork, after: CompileWork) -> dict[str, tuple[int, int]]:
    pairs = {name: (getattr(before, name), getattr(after, name)) for name in _AT_LEAST}
    return {
        name: (old, new)
        for name, (old, new) in pairs.items()
        if new >= max(TIMES * old, old + _AT_LEAST[name])
    }
