"""What the compiler made of each subject. It is stored by test, and gathered here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from compileci.protocol.counts import SubjectCounts
from compileci.results.header import Compiled
from compileci.results.outcomes import Result


class Break(NamedTuple):
    """One graph break, as one test has seen it."""

    subject: str
    reason: str
    #: `file:line in function`, or nothing.
    place: str


def breaks_of(result: Result) -> Iterator[Break]:
    """Those of a test's first attempt."""
    if graphs := result.graphs:
        yield from map(Break, graphs.owners, graphs.breaks, graphs.places)


def counts_of(results: Mapping[str, Result]) -> dict[str, SubjectCounts]:
    """The subjects of `compile` patterns that these tests call."""
    found: dict[str, SubjectCounts] = defaultdict(SubjectCounts)
    for result in results.values():
        for name, counts in (result.reach or {}).items():
            found[name] = found[name].plus(counts)
    return dict(found)


def not_compared(results: Mapping[str, Result]) -> dict[str, SubjectCounts]:
    """Those that are called and never compared. One that fails to compile fails its test."""
    called = counts_of(results).items()
    return {
        name: each for name, each in called if each.calls and not (each.compared or each.failed)
    }


def compiled(results: Mapping[str, Result]) -> dict[str, Compiled]:
    """The subjects that the compiler got through. Of any other, the breaks are not known."""
    counts = counts_of(results)
    names = {n for n, each in counts.items() if each.compared or each.left_to_eager}
    breaks: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for result in results.values():
        for name, _ in result.graphs.subjects if result.graphs else ():
            if result.status == "passed" or (name in counts and not counts[name].failed):
                names.add(name)
        for found in breaks_of(result):
            breaks[found.subject].add((found.reason, found.place))
    return {
        name: Compiled(
            compared=name in counts and counts[name].compared > 0, breaks=sorted(breaks[name])
        )
        for name in sorted(names)
    }
