"""Turn a plan into the jobs of a workflow's matrix."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from compileci.common import files
from compileci.common.errors import UsageError
from compileci.matrix.load import Matrix
from compileci.matrix.schema import Container
from compileci.results.history import TRUNK_EVENTS
from compileci.results.plan import Plan, PlannedCell

#: GitHub allows 256, and one may be the hunt.
MAX_JOBS = 255
#: The name of the hunt's job.
HUNT = "hunt"
#: GitHub ends a hosted job after 360 minutes, and gives no time to write a report.
_MAX_MINUTES = 340
#: A shard's deadline is this many times its expected time, since it may also retry tests and run
#: the base, and at least an hour.
_DEADLINE_FACTOR, _MIN_MINUTES = 4, 60
#: A job's timeout is this much later than its deadlines.
_SPARE_MINUTES = 15


@dataclass
class _MatrixJob:
    """One job of the workflow: a shard of one cell, or several unsharded cells."""

    runner: list[str]
    container: Container | None
    build: str
    shard: str
    cells: list[str] = field(default_factory=list)
    #: The expected time of all the job's tests, or infinity if that is unknown.
    seconds: float = 0.0


def fit_to_job_limit(plan: Plan, matrix: Matrix) -> tuple[Plan, list[dict[str, Any]]]:
    """Return the plan, cut down to the shards that GitHub allows, and its `matrix.include`.

    Jobs are stretched to a growing multiple of their target time until there are few enough.
    """
    # A cache is of use only to pull requests, and they can read only trunk's.
    cells_to_cache = {
        cell.name for cell in matrix.cells_for("pull_request") if plan.event in TRUNK_EVENTS
    }
    limit = matrix.minutes_for(plan.event, plan.day) or 0
    for stretch in range(1, 50):
        cells = [c.model_copy(update={"shards": math.ceil(c.shards / stretch)}) for c in plan.cells]
        smaller = plan.model_copy(update={"cells": cells})
        jobs = _pack_into_jobs(smaller.to_run, matrix, stretch)
        if len(jobs) <= MAX_JOBS:
            return smaller, [
                _include_entry(number, job, cells_to_cache, limit)
                for number, job in enumerate(jobs, 1)
            ]
    raise UsageError(f"these cells do not fit into {MAX_JOBS} jobs; run fewer at once")


def _pack_into_jobs(cells: list[PlannedCell], matrix: Matrix, stretch: int) -> list[_MatrixJob]:
    """Give each shard a job, longest first.

    Unsharded cells share a job if they need the same machine and build, and together take at most
    `stretch` times the target time.
    """
    by_name = {cell.name: cell for cell in matrix.cells}
    target_seconds = (matrix.file.sharding.target_minutes - matrix.file.sharding.setup_minutes) * 60
    times = {cell.name: target_seconds if cell.seconds is None else cell.seconds for cell in cells}
    jobs: list[_MatrixJob] = []
    for cell in sorted(cells, key=lambda cell: -times[cell.name]):
        device = matrix.file.devices[by_name[cell.name].device]
        machine = device.runners, device.container
        build = files.digest(cell.build.packages, cell.build.python)
        compatible = (
            j for j in jobs if (j.runner, j.container, j.build, j.shard) == (*machine, build, "1/1")
        )
        fitting = (
            j
            for j in compatible
            if sum(times[n] for n in [*j.cells, cell.name]) <= target_seconds * stretch
        )
        seconds = math.inf if cell.seconds is None else cell.seconds / cell.shards
        if cell.shards == 1 and (job := next(fitting, None)):
            job.cells.append(cell.name)
            job.seconds += seconds
        else:
            jobs += [
                _MatrixJob(*machine, build, f"{index}/{cell.shards}", [cell.name], seconds)
                for index in range(1, cell.shards + 1)
            ]
    return jobs


def _include_entry(
    number: int, job: _MatrixJob, cells_to_cache: set[str], limit: float
) -> dict[str, Any]:
    """Return a job's entry in `matrix.include`. Its deadline is in seconds, for each cell.

    The minutes of a time limit come on top, since they are spent whatever the expected time is.
    """
    wanted = max(_MIN_MINUTES, _DEADLINE_FACTOR * job.seconds / 60) + limit
    minutes = min(wanted, _MAX_MINUTES / len(job.cells))
    more = f" and {len(job.cells) - 1} more" if len(job.cells) > 1 else ""
    return {
        "id": number,
        "name": job.cells[0] + more + ("" if job.shard == "1/1" else f" {job.shard}"),
        "sessions": ",".join(job.cells),
        "shard": job.shard,
        "runner": job.runner,
        **_container_entry(job.container),
        "build": job.build,
        "deadline": round(minutes * 60),
        "timeout": round(minutes * len(job.cells)) + _SPARE_MINUTES,
        "saves_cache": not cells_to_cache.isdisjoint(job.cells),
    }


def _container_entry(container: Container | None) -> dict[str, Any]:
    return {"container": container.model_dump(exclude_defaults=True)} if container else {}


def hunt_job(matrix: Matrix) -> dict[str, Any] | None:
    """Return the nightly hunt's entry in `matrix.include`, or None if there is no hunt.

    Beside the hunt's own minutes, the timeout leaves each cell a shard's shortest deadline to run
    its tests and save their calls.
    """
    devices = [matrix.file.devices[cell.device] for cell in matrix.hunt_cells]
    if not devices:
        return None
    first = devices[0]
    machines = [(each.runners, each.container) for each in devices]
    if not first.runners or any(machine != machines[0] for machine in machines):
        raise UsageError("the cells under `hunt` must all have the same runner and container")
    minutes = matrix.file.hunt.minutes + _MIN_MINUTES * len(devices)
    timeout = round(min(minutes, _MAX_MINUTES)) + _SPARE_MINUTES
    return {
        "name": HUNT,
        "runner": first.runners,
        **_container_entry(first.container),
        "timeout": timeout,
    }
