"""Say why a cell has not compared a subject, and when that cannot be known."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from compileci.protocol.coverage import NEVER_CALLED, NOT_CALLED_HERE
from compileci.render.coverage import Coverage
from compileci.results.cell_run import CellRun
from compileci.triage.model import CellSummary, Judgement


class Gap(NamedTuple):
    """Why one cell has not compared a subject, or some of its calls."""

    subject: str
    #: `uncompared` or `unknown`, or nothing if other calls were compared.
    state: str
    reason: str


def gaps_of(summary: CellSummary, cell: CellRun, unseen: Iterable[str]) -> Iterator[Gap]:
    """Yield a cell's gaps. `unseen` are the subjects that only other cells have."""
    unknown = _why_calls_are_unknown(cell)
    reasons: dict[str, list[str]] = defaultdict(list)
    for gap in Coverage.from_judgement(Judgement(cells=[summary])).gaps:
        for name in gap.subjects:
            reasons[name].append(gap.reason)
    reasons |= {name: [NEVER_CALLED] for name in unseen if unknown}
    for name, own in reasons.items():
        if unknown and own in ([NEVER_CALLED], [NOT_CALLED_HERE]):
            yield Gap(name, "unknown", f"unknown, because {unknown}")
        else:
            yield Gap(name, "" if summary.reach[name].compared else "uncompared", "; ".join(own))


def why_results_are_missing(cell: CellRun) -> str:
    """Return why a cell may lack the very test that fails, or "" if it has all results."""
    if cell.missing_shards:
        return f"there is no report of shard {', '.join(cell.missing_shards)}"
    return "" if cell.has_all_results else "the cell's run is incomplete"


def _why_calls_are_unknown(cell: CellRun) -> str:
    """Return why a subject without counted calls may be called all the same, or ""."""
    if missing := why_results_are_missing(cell):
        return missing
    if cell.header and cell.is_narrowed:
        return f"only the tests of {shlex.join(cell.header.selection)} were run"
    for result in cell.results.values():
        if result.is_unwatched or any(failure.death for failure in result.failures):
            return "a test's calls were not counted, as after a crash"
    return ""
