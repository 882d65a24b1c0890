"""List the graph breaks that a library has, whether or not they are new."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from compileci.causes.cause import Cause, locate_cause
from compileci.causes.identity import listing_key
from compileci.results.cell_run import CellRun
from compileci.results.compile_counts import Break
from compileci.results.subjects import breaks_of
from compileci.triage import break_sites
from compileci.triage.model import StandingBreak


def list_standing_breaks(cells: Iterable[CellRun]) -> list[StandingBreak]:
    """Return each place that breaks the graph once, that of the most subjects and tests first."""
    causes: dict[object, Cause] = {}
    sightings: dict[object, set[tuple[str, str]]] = defaultdict(set)
    for cell in cells:
        tests: dict[Break, list[str]] = defaultdict(list)
        for test, result in cell.results.items():
            for each in breaks_of(result):
                tests[each].append(test)
        for alike in break_sites.group_by_site(tests).values():
            cause = locate_cause(break_sites.cause_of(alike), cell)
            causes.setdefault(listing_key(cause), cause)
            sightings[listing_key(cause)] |= {(b.subject, t) for b in alike for t in tests[b]}
    found = [
        StandingBreak(cause, *(sorted(set(part)) for part in zip(*sightings[key], strict=True)))
        for key, cause in causes.items()
    ]
    return sorted(found, key=lambda b: (-len(b.subjects), -len(b.tests), b.cause.place))
