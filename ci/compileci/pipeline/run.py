"""`compileci run`: every shard that was asked for, then one judgement."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, closing

from compileci.causes.known import KnownFailure
from compileci.common import cache, console, files, pytest_args
from compileci.common.errors import UsageError
from compileci.matrix.cells import Cell
from compileci.pipeline import output_folder, planning
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.shard import Shard
from compileci.pipeline.shard_report import ShardReport
from compileci.project.project import policy
from compileci.results import folding, history
from compileci.results.header import Header
from compileci.running.fork_servers import ForkServers
from compileci.running.stop import Stop
from compileci.triage.classify_run import judge
from compileci.triage.model import Judgement


def run(request: Request, cells: list[Cell], stop: Stop) -> Judgement:
    """Run the cells in turn, and judge them."""
    head = run_shards(request, planning.shard_specs(request, cells), stop)
    trunk_runs = request.history.glances if request.history else None
    return judge(head, plan=request.plan, trunk_runs=trunk_runs)


def run_shards(request: Request, specs: list[ShardSpec], stop: Stop) -> folding.Run:
    """Run shards in turn. They share environments and compiled binaries."""
    known = request.project.known_failures()
    output_folder.create(request.out)
    if request.history:
        history.remember(request.history, request.out)
    with stop.catching_signals(), ExitStack() as resources:
        for spec in specs:
            _claim(resources, request, spec)
        names = list(dict.fromkeys(spec.cell.name for spec in specs))
        for name in names:
            output_folder.learn(request, name)
        headers = _headers(request, specs, known)
        is_narrowed = request.project.other_suite or any(
            argument.selects for argument in pytest_args.parse(request.pytest_args)
        )
        for header in {header.cell: header for header in headers}.values():
            output_folder.make_room(
                request.out / header.cell, header, is_narrowed=bool(is_narrowed)
            )
        reports = [
            _new_report(request, spec, header) for spec, header in zip(specs, headers, strict=True)
        ]
        servers = request.servers or resources.enter_context(closing(ForkServers()))
        servers.inductor |= any(spec.cell.config.builds_binaries for spec in specs)
        for spec, report in zip(specs, reports, strict=True):
            if not request.quiet:
                part = f" {spec.shard}/{spec.shards}" if spec.shards > 1 else ""
                console.say(f"{spec.cell.name}{part}")
            Shard(request, spec, report, known, servers).run(stop)
            output_folder.learn(request, spec.cell.name)
    only_shard = request.shard[0] if request.shard else None
    return folding.read_files(
        request.out, [report.path for report in reports], only_shard=only_shard
    )


def _new_report(request: Request, spec: ShardSpec, header: Header) -> ShardReport:
    path = spec.report(request.out)
    earlier = (
        output_folder.earlier_attempt(path, with_carried=request.affected)
        if request.resume
        else None
    )
    return ShardReport(path, header, request.project.root, earlier)


def _claim(locks: ExitStack, request: Request, spec: ShardSpec) -> None:
    path = spec.report(request.out).resolve()
    try:
        locks.enter_context(
            cache.lock(cache.root() / "locks" / files.digest(str(path)), wait=False)
        )
    except BlockingIOError:
        raise UsageError(f"another run is writing {path}; wait for it, or pass --out") from None


def _headers(request: Request, specs: list[ShardSpec], known: list[KnownFailure]) -> list[Header]:
    project, plan, env = request.project, request.plan, os.environ
    commit = project.commit()
    if plan and plan.commit != commit:
        raise UsageError(f"the plan is for commit {plan.commit}, but this checkout is at {commit}")
    run_url = None
    if env.keys() >= {"GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"}:
        run_url = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}".format(
            **env
        )
    options = ["--suite", str(project.other_suite)] if project.other_suite else []
    if not request.install:
        options.append("--no-install")
    changes = project.changes()
    own_packages, test_files = project.own_packages(), project.test_files()
    order = project.checkout.commit_order() if project.checkout else None
    return [
        Header(
            cell=spec.cell.name,
            axes=spec.cell.axes,
            shard=spec.shard,
            shards=spec.shards,
            started=time.time(),
            run_attempt=int(env.get("GITHUB_RUN_ATTEMPT") or 1),
            commit=commit,
            commit_order=order,
            changes=changes,
            checkout=str(project.checkout.top) if project.checkout else None,
            own_packages=own_packages,
            test_files=test_files,
            event=plan.event if plan else env.get("GITHUB_EVENT_NAME"),
            run_url=run_url,
            job=env.get("COMPILECI_JOB"),
            fallback=spec.fallback,
            options=options,
            pytest_args=request.selection,
            chosen_torch=request.torch,
            run_plan=plan.id if plan else None,
            policy=policy(project, spec.cell, known),
        )
        for spec in specs
    ]
