"""`compileci run`: run cells, write their reports and print the verdicts."""

from __future__ import annotations

import argparse
from pathlib import Path

from compileci.cli import any_matrix, options, output
from compileci.common import console
from compileci.common.errors import Exit
from compileci.github import actions
from compileci.github.client import require_variable
from compileci.pipeline.request import Request
from compileci.pipeline.run import run_cells
from compileci.project.project import Project
from compileci.render import terminal
from compileci.render.comment import comment
from compileci.results.history import History
from compileci.results.plan import Plan


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Arguments after -- go to pytest: compileci run 'compile-eager-*' -- -k resize"
    add = parser.add_argument
    add("cells", nargs="+", metavar="CELL", help="names or globs")
    options.add_matrix(parser)
    options.add_package(parser)
    options.add_build(parser)
    options.add_python(parser)
    add("--suite", type=Path, metavar="PATH", help="a pytest folder or file to run instead")
    add(
        "--shard",
        type=options.shard,
        metavar="I/N",
        help="run only the I-th of N parts, counted from 1",
    )
    add("--plan", type=Path, metavar="FILE", help="take builds, shard counts and timings from it")
    options.add_history(parser, "trunk's history, for timings and evidence")
    add("--against", metavar="REF", help="rerun failures on this commit, to see whose they are")
    add(
        "--affected",
        action="store_true",
        help="leave out the backend for graphs that earlier runs, also in --history, have passed",
    )
    add(
        "--minutes",
        type=options.minutes,
        metavar="M",
        help="compile all changed code, and then the most telling calls for about this long",
    )
    add("--timeout", type=options.positive_number, metavar="SECONDS", help="the limit for one test")
    add(
        "--deadline",
        type=options.positive_number,
        metavar="SECONDS",
        help="the limit for a whole shard",
    )
    options.add_workers(parser)
    add("--resume", action="store_true", help="keep the results of a run that was cut short")
    add("--github", action="store_true", help="write the job's summary and annotations")
    add(
        "--out",
        type=Path,
        default=Path("reports"),
        metavar="DIR",
        help="for the reports; default: reports",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    if arguments.github:
        require_variable("GITHUB_STEP_SUMMARY")
    matrix = any_matrix.load_or_guess(arguments)
    cells = matrix.select(arguments.cells)
    choice = options.build_fields(arguments)
    project = Project.from_matrix(matrix, arguments.suite)
    plan = Plan.read(arguments.plan) if arguments.plan else None
    if plan:  # a glob means the plan's cells that it matches
        cells = [cell for cell in cells if plan.find(cell.name)] or cells
    against = project.resolve_base(arguments.against) if arguments.against else plan and plan.base
    if arguments.against and project.checkout and not project.checkout.is_ancestor(str(against)):
        console.say(
            f"warning: HEAD lacks commits of {arguments.against}; their merge base is fairer"
        )
    is_a_pull_request = plan and plan.event == "pull_request"
    planned_minutes = matrix.minutes_for(plan.event, plan.day) if plan else None
    request = Request(
        project=project,
        out=arguments.out,
        shard=arguments.shard,
        plan=plan,
        history=History(arguments.history) if arguments.history else None,
        against=against or None,
        timeout=arguments.timeout,
        minutes=planned_minutes if arguments.minutes is None else arguments.minutes,
        deadline=arguments.deadline,
        workers=arguments.workers,
        resume=arguments.resume,
        affected=arguments.affected or bool(is_a_pull_request and matrix.file.affected),
        pytest_args=arguments.pytest_args,
        resolver=arguments.invocation.resolver,
        servers=arguments.invocation.servers,
        **choice,
    )
    judgement = run_cells(request, cells, arguments.invocation.stop)
    output.emit("\n" + terminal.summary(judgement, str(arguments.out)))
    if arguments.github:
        actions.add_summary(comment(judgement))
        output.emit(actions.error_commands(judgement))
    return judgement.exit_code
