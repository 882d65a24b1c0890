"""`compileci run`: every shard that was asked for, then one judgement."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack

from compileci.causes.known import KnownFailure
from compileci.common import cache, console, files
from compileci.common.errors import UsageError
from compileci.matrix.cells import AXES, Cell
from compileci.pipeline import folder, planning
from compileci.pipeline.project import policy
from compileci.pipeline.request import Job, Request
from compileci.pipeline.shard import Shard
from compileci.results import folding
from compileci.results.header import Header
from compileci.running.stop import Stop
from compileci.triage.judge import judge
from compileci.triage.judgement import Judgement


def run(request: Request, cells: list[Cell], stop: Stop) -> Judgement:
    """Run the cells in turn, and judge them."""
    head = run_jobs(request, planning.jobs(request, cells), stop)
    trunk_runs = request.history.runs if request.history else None
    return judge(head, plan=request.plan, trunk_runs=trunk_runs)


def run_jobs(request: Request, jobs: list[Job], stop: Stop) -> folding.Run:
    """Run shards in turn. They share environments and compiled binaries."""
    known = request.project.known_failures()
    if not request.out.exists():
        files.replace(request.out / ".gitignore", b"*\n")
    with stop.catching_signals(), ExitStack() as locks:
        for job in jobs:
            _claim(locks, request, job)
        names = list(dict.fromkeys(job.cell.name for job in jobs))
        for name in names:
            folder.learn(request, name)
        shards = [
            Shard(request, j, h, known)
            for j, h in zip(jobs, _headers(request, jobs, known), strict=True)
        ]
        for job, shard in zip(jobs, shards, strict=True):
            if not request.quiet:
                console.say(f"{job.cell.name}{f' {job.shard}/{job.shards}' * (job.shards > 1)}")
            shard.run(stop)
            folder.learn(request, job.cell.name)
    only_shard = request.shard[0] if request.shard else None
    return folding.read_files(request.out, [shard.path for shard in shards], only_shard=only_shard)


def _claim(locks: ExitStack, request: Request, job: Job) -> None:
    path = job.report(request.out).resolve()
    try:
        locks.enter_context(
            cache.lock(cache.root() / "locks" / files.digest(str(path)), wait=False)
        )
    except BlockingIOError:
        raise UsageError(f"another run is writing {path}; wait for it, or pass --out") from None


def _headers(request: Request, jobs: list[Job], known: list[KnownFailure]) -> list[Header]:
    project, plan, env = request.project, request.plan, os.environ
    commit = project.checkout.commit() if project.checkout else None
    if plan and plan.commit != commit:
        raise UsageError(f"the plan is for commit {plan.commit}, but this checkout is at {commit}")
    run_url = None
    if env.keys() >= {"GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"}:
        run_url = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}".format(
            **env
        )
    options = ["--suite", str(project.other_suite)] if project.other_suite else []
    options += [] if request.install else ["--no-install"]
    changes = project.changes()
    return [
        Header(
            cell=job.cell.name,
            axes={axis: getattr(job.cell, axis) for axis in AXES},
            shard=job.shard,
            shards=job.shards,
            started=time.time(),
            run_attempt=int(env.get("GITHUB_RUN_ATTEMPT") or 1),
            commit=commit,
            changes=changes,
            event=plan.event if plan else env.get("GITHUB_EVENT_NAME"),
            run_url=run_url,
            job=env.get("COMPILECI_JOB"),
            fallback=job.fallback,
            options=options,
            pytest_args=request.selection,
            run_plan=plan.id if plan else None,
            policy=policy(project.matrix, job.cell, known),
        )
        for job in jobs
    ]
