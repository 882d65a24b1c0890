"""Estimates how long a cell's tests will take, and how many machines they need."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from compileci.matrix.cells import Cell
from compileci.matrix.load import Matrix
from compileci.matrix.schema import MAX_SHARDS
from compileci.pipeline.request import Request
from compileci.results.cell_run import CellRun, RunFacts
from compileci.results.history import History
from compileci.sharding import split, timings


class Workload(NamedTuple):
    """What a plan expects of one cell."""

    #: The seconds of each test, as far as they are known.
    timings: dict[str, float]
    #: The time that all tests take on one machine, or None if nothing is known.
    seconds: float | None
    shards: int


def estimate_workload(request: Request, cell: Cell, event: str, day: str | None) -> Workload:
    """Return the seconds and shards that a cell needs for an event.

    The first of these that is available decides: the cell's own times, the matrix's estimate, a
    similar cell's times, the default number of shards.
    """
    matrix = request.project.matrix
    rules, arguments = matrix.file.sharding, matrix.pytest_args_for(event, day)
    own = _own_timings(request, cell, arguments)
    known = own or cell_timings(matrix, cell, request.history, arguments)
    estimate = None if own else matrix.estimate(cell, event, day)
    seconds: float | None
    if estimate is not None:
        seconds = estimate * 60
        shards = min(math.ceil(estimate / (rules.target_minutes - rules.setup_minutes)), MAX_SHARDS)
    elif known:
        times = list(known.values())
        seconds = split.predict_seconds(times, rules.workers)
        target, setup = rules.target_minutes * 60, rules.setup_minutes * 60
        shards = split.count_shards(times, rules.workers, target, setup, MAX_SHARDS)
    else:
        seconds, shards = None, rules.default_shards
    return Workload(known, seconds, shards if rules.shards == "auto" else rules.shards)


def cell_timings(
    matrix: Matrix, cell: Cell, history: History | None, arguments: list[str] | None = None
) -> dict[str, float]:
    """Return the cell's measured times, or else those of the most similar cell that has some.

    Runs with these arguments for pytest are preferred, since others may have other tests.
    """
    if history is None:
        return {}
    recorded = set(history.cells())
    for other in timings.sort_by_likeness(cell, (c for c in matrix.cells if c.name in recorded)):
        runs = list(islice(history.runs(other.name), timings.WINDOW))
        if measured := timings.median_times(
            _newest_runs_with(arguments, runs) or [r.load() for r in runs]
        ):
            return measured
    return {}


def _own_timings(request: Request, cell: Cell, arguments: list[str]) -> dict[str, float]:
    """Return the cell's times with these arguments, from trunk's runs or else local ones."""
    for history in filter(None, (request.history, request.local_history)):
        runs = _newest_runs_with(arguments, history.runs(cell.name))
        if any(run.has_all_results for run in runs):
            return timings.median_times(runs)
    return {}


def _newest_runs_with(arguments: list[str] | None, runs: Iterable[RunFacts]) -> list[CellRun]:
    """Return the newest runs that had these arguments for pytest. None matches no run."""
    alike = (run for run in runs if arguments is not None and run.ran_with_arguments(arguments))
    return [run.load() for run in islice(alike, timings.WINDOW)]
