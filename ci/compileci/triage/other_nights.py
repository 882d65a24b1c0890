"""The standing verdicts of the cells that a rotating schedule leaves to other days."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from compileci.results.folding import Run
from compileci.results.history import History
from compileci.results.plan import OtherNight, Plan
from compileci.results.repeats import last_run
from compileci.triage.classify_run import judge
from compileci.triage.model import Judgement


class LastVerdict(NamedTuple):
    """Without it, Tuesday's green night would hide Monday's red one."""

    cell: OtherNight
    #: None if it has never run.
    judgement: Judgement | None


def last_verdicts(plan: Plan, history: History) -> Iterator[LastVerdict]:
    """One for each of the plan's `other_nights`."""
    for cell in plan.other_nights:
        if run := last_run(history, cell.name, cell.arguments):
            yield LastVerdict(
                cell, judge(Run({cell.name: run}), trunk_runs=history.runs, trunk=True)
            )
        else:
            yield LastVerdict(cell, None)
