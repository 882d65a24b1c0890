"""Find where the same calls of the same tests need more graphs than on the base."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from compileci.results.compile_counts import CallInTest
from compileci.results.outcomes import Result


class Growth(NamedTuple):
    """A rise in the graphs that one subject needs in one series of calls."""

    subject: str
    before: int
    after: int
    #: By test, its last call that needs a new graph, and did not on the base.
    calls: dict[str, CallInTest]


class _SameCall(NamedTuple):
    test: str
    now: CallInTest
    then: CallInTest


def find_growth(
    results: Mapping[str, Result],
    calls_before: Callable[[str], Sequence[CallInTest]],
    is_unedited: Callable[[str], bool],
) -> Iterator[Growth]:
    """Yield each series whose calls have needed more graphs.

    Each side chooses its own calls. So only those that both have compiled count against the change,
    while the base is granted all its graphs up to those calls.
    """
    all_calls = (call for result in results.values() for call in result.compiled_calls)
    in_doubt = {(call.series, call.subject) for call in all_calls if call.guard}
    by_series: dict[tuple[str, str], list[_SameCall]] = defaultdict(list)
    for test, result in results.items():
        calls = [call for call in result.compiled_calls if (call.series, call.subject) in in_doubt]
        earlier = {(old.subject, old.number): old for old in calls_before(test)} if calls else {}
        for call in calls:
            then = earlier.get((call.subject, call.number))
            if then and (set(call.keys) & set(then.keys) or is_unedited(test)):
                by_series[call.series, call.subject].append(_SameCall(test, call, then))
    for (_, subject), same in by_series.items():
        ascending = sorted((each.then for each in same), key=lambda call: call.total)
        before = sum({call.series: call.total for call in ascending}.values())
        after = sum(each.now.graphs for each in same)
        new = {e.test: e.now for e in same if e.now.guard and e.now.graphs > e.then.graphs}
        if new and after > before:
            yield Growth(subject, before, after, new)
