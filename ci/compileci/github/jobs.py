"""From a plan to the jobs of a workflow's matrix."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from compileci.common import files
from compileci.common.errors import UsageError
from compileci.matrix.load import Matrix
from compileci.results.plan import Plan, PlannedCell
from compileci.sharding.split import predict

MAX_JOBS = 256
#: GitHub ends a hosted job after 360 minutes, and gives no time to write a report.
_MAX_MINUTES = 340
_MINUTES_PER_SHARD = 60
_SPARE_MINUTES = 15


@dataclass
class _MatrixJob:
    runner: list[str]
    build: str
    shard: str
    cells: list[str] = field(default_factory=list)
    seconds: float = 0.0


def within_limit(plan: Plan, matrix: Matrix) -> tuple[Plan, list[dict[str, Any]]]:
    """The entries of `matrix.include`, and the plan with as many shards as they allow."""
    cells = list(plan.cells)
    room = (matrix.file.sharding.target_minutes - matrix.file.sharding.setup_minutes) * 60
    for stretch in range(1, 50):
        jobs = _pack(cells, matrix, room, stretch)
        if len(jobs) <= MAX_JOBS:
            return plan.model_copy(update={"cells": cells}), [
                _entry(n, job) for n, job in enumerate(jobs, 1)
            ]
        cells = [c.model_copy(update={"shards": -(-c.shards // (stretch + 1))}) for c in plan.cells]
    raise UsageError(f"these cells do not fit into GitHub's {MAX_JOBS} jobs; run fewer at once")


def _pack(cells: list[PlannedCell], matrix: Matrix, room: float, stretch: int) -> list[_MatrixJob]:
    """Unsharded cells share a job while they need the same runner and build, and fit its time."""
    by_name = {cell.name: cell for cell in matrix.cells}
    workers = matrix.file.sharding.workers
    times = {
        c.name: predict(list(c.timings.values()), workers) if c.timings else room for c in cells
    }
    jobs: list[_MatrixJob] = []
    for cell in sorted(cells, key=lambda cell: -times[cell.name]):
        runner = matrix.file.devices[by_name[cell.name].device].runners
        build = files.digest(cell.build.packages, cell.build.python)
        if cell.shards > 1:
            shards = range(1, cell.shards + 1)
            jobs += [
                _MatrixJob(runner, build, f"{index}/{cell.shards}", [cell.name]) for index in shards
            ]
            continue
        alike = (
            job for job in jobs if (job.runner, job.build, job.shard) == (runner, build, "1/1")
        )
        job = next((job for job in alike if job.seconds + times[cell.name] <= room * stretch), None)
        if job is None:
            jobs.append(job := _MatrixJob(runner, build, "1/1"))
        job.cells.append(cell.name)
        job.seconds += times[cell.name]
    return jobs


def _entry(number: int, job: _MatrixJob) -> dict[str, Any]:
    minutes = min(_MINUTES_PER_SHARD, _MAX_MINUTES / len(job.cells))
    more = f" and {len(job.cells) - 1} more" if len(job.cells) > 1 else ""
    return {
        "id": number,
        "name": job.cells[0] + more + ("" if job.shard == "1/1" else f" {job.shard}"),
        "sessions": ",".join(job.cells),
        "shard": job.shard,
        "runner": job.runner,
        "build": job.build,
        "deadline": round(minutes * 60),
        "timeout": round(minutes * len(job.cells)) + _SPARE_MINUTES,
    }
