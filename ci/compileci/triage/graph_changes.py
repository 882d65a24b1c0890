"""Find where a change makes other graphs than the base, as news for the reviewer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from compileci.protocol.counts import OWN_COMPILE
from compileci.results.compile_counts import Graphs
from compileci.triage.baseline import Baseline
from compileci.triage.evidence import Evidence
from compileci.triage.model import GraphChange


def graph_changes(evidence: Evidence, baseline: Baseline) -> Iterator[GraphChange]:
    """Yield the changes in shared tests, then breaks that no such test shows, then counts."""
    cell, reported = evidence.cell.name, set()
    recompiling = (
        list(baseline.subjects.subjects_with_more_recompiles()) if baseline.subjects else []
    )
    explained = {subject for subject, _, _ in recompiling}
    for change in _changes_in_shared_tests(evidence):
        if change.breaks[0] != change.breaks[1]:
            reported.add(change.function)
        if change.function in reported or change.function not in explained:
            yield change
    for grown in baseline.growth:
        for test, call in grown.calls.items():
            if call.number == OWN_COMPILE:
                graphs = grown.before, grown.after
                yield GraphChange(cell, test, grown.subject, graphs, (0, 0), same_build=True)
    if baseline.subjects:
        for subject, test, breaks in baseline.subjects.subjects_with_more_breaks():
            if subject not in reported:
                yield GraphChange(cell, test, subject, (0, 0), breaks, same_build=True)
    for subject, test, recompiles in recompiling:
        yield GraphChange(cell, test, subject, (0, 0), (0, 0), True, {"recompiles": recompiles})
    for rise in baseline.rises:
        yield GraphChange(cell, rise.test, rise.subject, (0, 0), (0, 0), True, rise.counts)


def _changes_in_shared_tests(evidence: Evidence) -> Iterator[GraphChange]:
    """Yield the subjects with other graphs or breaks, in tests that pass on both sides."""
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
    """Count each subject's graphs and graph breaks."""
    # Dynamo may word one break in several ways.
    places = {(each.subject, each.place or n, each.column) for n, each in enumerate(graphs.breaks)}
    counts = Counter(name for name, _, _ in places)
    return {name: (number, counts[name]) for name, number in graphs.subjects}
