"""Runs every shard that `compileci run` was asked for, and judges them together."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, closing

import compileci
from compileci.causes.known import KnownFailure
from compileci.common import cache, console, files, pytest_args
from compileci.common.errors import UsageError
from compileci.matrix.cells import Cell
from compileci.pipeline import output_folder, planning
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.shard import Shard
from compileci.pipeline.shard_report import ShardReport
from compileci.project.project import make_policy
from compileci.results import folding, history
from compileci.results.header import Header
from compileci.running.fork_servers import ForkServers
from compileci.running.stop import Stop
from compileci.triage.classify_run import judge
from compileci.triage.model import Judgement


def run_cells(request: Request, cells: list[Cell], stop: Stop) -> Judgement:
    """Run the cells in turn, and judge them."""
    head = run_shards(request, planning.make_shard_specs(request, cells), stop)
    trunk_runs = request.history.runs if request.history else None
    return judge(head, plan=request.plan, trunk_runs=trunk_runs)


def run_shards(request: Request, specs: list[ShardSpec], stop: Stop) -> folding.Run:
    """Run shards in turn, and return their merged reports. They share environments and binaries."""
    known = request.project.known_failures()
    output_folder.create(request.out)
    if request.history:
        history.remember(request.history, request.out)
    with stop.catching_signals(), ExitStack() as resources:
        for spec in specs:
            _lock_report(resources, request, spec)
        names = list(dict.fromkeys(spec.cell.name for spec in specs))
        for name in names:
            output_folder.learn_timings(request, name)
        headers = _make_headers(request, specs, known)
        is_narrowed = request.project.other_suite is not None or any(
            argument.selects for argument in pytest_args.parse(request.pytest_args)
        )
        for cell, header in {header.cell: header for header in headers}.items():
            output_folder.set_reports_aside(request.out / cell, header, is_narrowed=is_narrowed)
        reports = [
            _start_report(request, spec, header)
            for spec, header in zip(specs, headers, strict=True)
        ]
        servers = request.servers or resources.enter_context(closing(ForkServers()))
        servers.inductor |= any(spec.cell.config.builds_binaries for spec in specs)
        for spec, report in zip(specs, reports, strict=True):
            if not request.quiet:
                part = f" {spec.shard}/{spec.shards}" if spec.shards > 1 else ""
                console.say(f"{spec.cell.name}{part}")
            Shard(request, spec, report, known, servers).run(stop)
            output_folder.learn_timings(request, spec.cell.name)
    only_shard = request.shard[0] if request.shard else None
    return folding.read_files(
        request.out, [report.path for report in reports], only_shard=only_shard
    )


def _start_report(request: Request, spec: ShardSpec, header: Header) -> ShardReport:
    path = spec.report(request.out)
    earlier = None
    if request.resume:
        earlier = output_folder.read_earlier_attempt(path, with_carried=request.affected)
    return ShardReport(path, header, request.project.root, earlier)


def _lock_report(locks: ExitStack, request: Request, spec: ShardSpec) -> None:
    """Lock a shard's report against other runs, for as long as `locks` is open."""
    path = spec.report(request.out).resolve()
    try:
        locks.enter_context(
            cache.lock(cache.root() / "locks" / files.digest(str(path)), wait=False)
        )
    except BlockingIOError:
        raise UsageError(f"another run is writing {path}; wait for it, or pass --out") from None


def _make_headers(
    request: Request, specs: list[ShardSpec], known: list[KnownFailure]
) -> list[Header]:
    """Return each shard's header, with all that is known before its build is installed."""
    project, plan, env = request.project, request.plan, os.environ
    commit = project.commit()
    if plan and plan.commit != commit:
        raise UsageError(f"the plan is for commit {plan.commit}, but this checkout is at {commit}")
    options = ["--suite", str(project.other_suite)] if project.other_suite else []
    if not request.install:
        options.append("--no-install")
    changes = project.digest_changes()
    own_packages, test_files = project.own_packages(), project.digest_test_files()
    order = project.checkout.commit_order() if project.checkout else None
    return [
        Header(
            version=compileci.__version__,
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
            run_url=_workflow_run_url(),
            job=env.get("COMPILECI_JOB"),
            fallback=spec.fallback,
            options=options,
            pytest_args=request.selection,
            chosen_torch=request.torch,
            run_plan=plan.id if plan else None,
            policy=make_policy(project, spec.cell, known),
        )
        for spec in specs
    ]


def _workflow_run_url() -> str | None:
    """Return the URL of this workflow run, or None outside GitHub Actions."""
    if not os.environ.keys() >= {"GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"}:
        return None
    template = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}"
    return template.format_map(os.environ)
