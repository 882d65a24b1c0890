"""The standing verdicts of the cells that a rotating schedule leaves to other days."""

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
    """Without it, Tuesday's green night would hide Monday's red one."""

    cell: OtherNight
    #: None if it has never run.
    judgement: Judgement | None


def last_verdicts(plan: Plan, history: History) -> Iterator[LastVerdict]:
    """One for each of the plan's `other_nights`."""
    for cell in plan.other_nights:
        if run := history.last(cell.name, cell.arguments):
            yield LastVerdict(
                cell,
                judge(
                    Run({cell.name: replace(run, is_repeated=True)}),
                    trunk_runs=history.glances,
                    trunk=True,
                ),
            )
        else:
            yield LastVerdict(cell, None)
