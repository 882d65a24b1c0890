"""News for the reviewer: where a change makes other graphs than the base."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from compileci.results.outcomes import Graphs
from compileci.triage.baseline import Baseline
from compileci.triage.evidence import Evidence
from compileci.triage.model import GraphChange


def graph_changes(evidence: Evidence, baseline: Baseline) -> Iterator[GraphChange]:
    """Those of the tests that both have, then the breaks that no such test shows, and counts."""
    cell, told = evidence.cell.name, set()
    recompiling = list(baseline.subjects.with_other_recompiles()) if baseline.subjects else []
    explained = {subject for subject, _, _ in recompiling}
    for change in _in_the_same_tests(evidence):
        if change.breaks[0] != change.breaks[1]:
            told.add(change.function)
        if change.function in told or change.function not in explained:
            yield change
    if baseline.subjects:
        for subject, test, breaks in baseline.subjects.with_more_breaks():
            if subject not in told:
                yield GraphChange(cell, test, subject, (0, 0), breaks, same_build=True)
    for subject, test, recompiles in recompiling:
        yield GraphChange(cell, test, subject, (0, 0), (0, 0), True, {"recompiles": recompiles})
    for rise in baseline.rises:
        yield GraphChange(cell, rise.test, rise.subject, (0, 0), (0, 0), True, rise.counts)


def _in_the_same_tests(evidence: Evidence) -> Iterator[GraphChange]:
    reference = evidence.reference.results if evidence.reference else {}
    for test, result in evidence.cell.results.items():
        if not (now := result.graphs) or result.status != "passed":
            continue
        on_base = evidence.on_base(test)
        before = on_base or reference.get(test)
        if not (before and (then := before.graphs) and before.status == "passed") or then == now:
            continue
        earlier = _counts(then)
        for subject, (graphs, breaks) in _counts(now).items():
            had = earlier.get(subject, (graphs, breaks))
            if had != (graphs, breaks):
                pairs = (had[0], graphs), (had[1], breaks)
                yield GraphChange(evidence.cell.name, test, subject, *pairs, bool(on_base))


def _counts(graphs: Graphs) -> dict[str, tuple[int, int]]:
    """By subject, its graphs and its breaks."""
    # Dynamo may word one break in several ways.
    places = {(each.subject, each.place or n, each.column) for n, each in enumerate(graphs.breaks)}
    counts = Counter(name for name, _, _ in places)
    return {name: (number, counts[name]) for name, number in graphs.subjects}
