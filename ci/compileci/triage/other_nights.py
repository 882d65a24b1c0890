"""Judge the last run of each cell that a rotating schedule leaves to other days.

Otherwise Tuesday's green night would hide Monday's red one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from compileci.results.folding import Run
from compileci.results.history import History
from compileci.results.plan import OtherNight, Plan
from compileci.triage.classify_run import judge
from compileci.triage.model import Judgement


class LastVerdict(NamedTuple):
    """The judgement on the last run of a cell that does not run tonight."""

    cell: OtherNight
    #: The judgement, or None if the cell has never run.
    judgement: Judgement | None


def last_verdicts(plan: Plan, history: History) -> Iterator[LastVerdict]:
    """Yield the last verdict on each of the plan's `other_nights`."""
    for cell in plan.other_nights:
        if run := history.last(cell.name, cell.arguments):
            yield LastVerdict(
                cell,
                judge(
                    Run({cell.name: replace(run, is_repeated=True)}),
                    trunk_runs=history.runs,
                    trunk=True,
                ),
            )
        else:
            yield LastVerdict(cell, None)
