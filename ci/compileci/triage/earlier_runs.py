"""Keep what blocked in a cell's run when a run of only some tests has taken its place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from compileci.results.cell_run import CellRun
from compileci.results.folding import Run
from compileci.results.outcomes import NOT_RUN
from compileci.triage.model import Judgement, Verdict

_NOTE = "this is from an earlier run of the cell, and no later run has settled it"


def carry_over_unsettled(
    cell: CellRun, earlier: list[CellRun], judge: Callable[[Run], Judgement]
) -> Judgement:
    """Gather the findings and obstacles that still block. `earlier` has the newest run first."""
    left, later = Judgement(), [cell]
    for run in (each for each in earlier if each.name == cell.name and cell.is_narrowed):
        found = judge(Run({run.name: run}))
        left.findings += [
            replace(each, evidence=f"{each.evidence}; {_NOTE}")
            for each in found.findings
            if found.blocks(each.verdict) or each.verdict == Verdict.NOT_RUN
            if each.is_of_a_subject or not any(_settles(one, run, each.nodeid) for one in later)
        ]
        left.obstacles += [
            replace(each, message=f"{each.message}; {_NOTE}")
            for each in found.obstacles
            if each.blocks and not run.is_narrowed  # a mistyped -k must not haunt the folder
        ]
        later.append(run)
    return left


def _settles(later: CellRun, earlier: CellRun, test: str) -> bool:
    """Return whether a later result takes the place of the earlier one.

    A pass on the very same code shows only that the test is flaky, or needs its neighbours.
    """
    status = later.results.get(test, NOT_RUN).status
    if status != "passed" or earlier.results.get(test, NOT_RUN).status != "failed":
        return status in ("passed", "failed")
    trees = {(header.commit, header.changes) for header in [*later.headers, *earlier.headers]}
    return len(trees) > 1 and later.has_same_build(earlier)
