"""Say what a plan will run, and what that will cost."""

from __future__ import annotations

import math
from collections.abc import Iterator

from compileci.common.console import count
from compileci.matrix.schema import Sharding
from compileci.results.plan import Plan, PlannedCell


def summarize_plan(plan: Plan, rules: Sharding) -> Iterator[str]:
    """Yield a line for each cell, and one for the expected total."""
    for cell in plan.cells:
        minutes = _runner_minutes(cell, rules)
        if cell.repeats is not None:
            yield f"{cell.name}: skipped, since its last run had this commit and {cell.build}"
        else:
            cost = "no timings" if minutes is None else count(minutes, "runner-minute")
            yield f"{cell.name}: {count(cell.shards, 'shard')}, {cell.build}, {cost}"
    costs = [_runner_minutes(cell, rules) for cell in plan.to_run]
    known = [minutes for minutes in costs if minutes is not None]
    total = count(sum(known), "runner-minute")
    day = f" on {plan.day.capitalize()}" if plan.day else ""
    if len(known) == len(costs):
        yield f"Expected{day}: {total}"
    else:
        so_far = f"{total}, and " if known else ""
        unknown = count(len(costs) - len(known), "cell")
        yield (
            f"Expected{day}: {so_far}unknown runner-minutes for {unknown} without timings. "
            "Pass --history, give `sharding.estimates`, or run them here with the same arguments."
        )


def _runner_minutes(cell: PlannedCell, rules: Sharding) -> int | None:
    """Return the minutes of all a cell's shards, or None if the cell has no timings.

    Each shard counts with its set-up and is rounded up, as GitHub bills it.
    """
    if cell.seconds is None:
        return None
    return cell.shards * math.ceil(rules.setup_minutes + cell.seconds / 60 / cell.shards)
