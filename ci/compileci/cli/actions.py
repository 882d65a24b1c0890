"""`compileci actions`: run a step of the workflow compile.yml."""

from __future__ import annotations

import argparse
import os
import shutil
from pathlib import Path

from compileci.cli import options, output
from compileci.common import cache, console, files
from compileci.common.errors import Exit, SetupError, UsageError
from compileci.github import actions, jobs
from compileci.github.artifacts import Artifacts
from compileci.github.branch import NOTICE, NOTICE_TEXT, HistoryBranch
from compileci.github.client import require_variable
from compileci.matrix import load
from compileci.pipeline.planning import current_day, make_plan, make_shard_specs
from compileci.pipeline.request import Request
from compileci.project.project import Project
from compileci.render import hunt as hunt_text
from compileci.render import terminal
from compileci.render.comment import comment
from compileci.render.page import page
from compileci.render.plan import summarize_plan
from compileci.results.history import History
from compileci.results.hunts import Hunt
from compileci.results.skipped_cells import with_repeats
from compileci.running import machine
from compileci.tools.hunt.hunting import hunt
from compileci.triage.classify_run import judge


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "step",
        choices=_STEPS,
        help="plan the run; name this machine's compile cache; judge the run; hunt",
    )
    add(
        "--folder",
        type=Path,
        default=Path(),
        help="holds plan/, history/, reports/, page/ and hunt/",
    )
    add("--torch", default="", help="for a manual run: the torch to try")
    add("--allow-empty", action="store_true", help="the workflow can do without any shard's job")
    options.add_matrix(parser)


def execute(arguments: argparse.Namespace) -> Exit:
    return _STEPS[arguments.step](arguments)


def _plan_step(arguments: argparse.Namespace) -> Exit:
    """Write the plan and its copy of history, and set the outputs that start the other jobs."""
    matrix = load.load(arguments.matrix)
    project = Project.from_matrix(matrix)
    event, base = _event_and_base(arguments.torch)
    day = current_day(matrix, event, actions.cron_time_of_day())
    listed = matrix.cells_for("pull_request" if event == "manual" else day or event)
    with_runner = {cell.name for cell in matrix.cells if matrix.file.devices[cell.device].runners}
    cells = [cell for cell in listed if cell.name in with_runner]
    if not cells:
        lack = "no cell with a runner" if listed else "no cell"
        raise UsageError(f"{arguments.matrix} has {lack} under `events` for {day or 'this event'}")
    branch = HistoryBranch.from_environment(arguments.folder / "history")
    branch.fetch()
    request = Request(
        project=project,
        torch=arguments.torch or None,
        history=branch.history,
        against=project.resolve_base(base) if base else None,
        fallback=False,
    )
    # Whoever presses "Re-run all jobs" wants the tests to run.
    is_first_attempt = os.environ.get("GITHUB_RUN_ATTEMPT", "1") == "1"
    plan = make_plan(request, event, cells, day=day, may_skip=is_first_attempt)
    if not (plan.to_run or arguments.allow_empty):  # GitHub takes an empty matrix for an error
        plan = make_plan(request, event, cells, day=day, may_skip=False)
    other_nights = [other for other in plan.other_nights if other.name in with_runner]
    plan = plan.model_copy(update={"other_nights": other_nights})
    plan, include = jobs.fit_to_job_limit(plan, matrix)
    files.replace(arguments.folder / "plan" / "plan.json", plan.model_dump_json().encode())
    # The folder becomes an artifact, in which the shards need only the planned cells.
    for unused in {".git", *branch.history.cells()} - {cell.name for cell in plan.cells}:
        shutil.rmtree(branch.folder / unused)
    files.replace(branch.folder / NOTICE, NOTICE_TEXT)
    actions.set_output("matrix", {"include": include})
    actions.set_output("jobs", len(include))
    if event == "schedule" and (job := jobs.hunt_job(matrix)):
        actions.set_output("hunt", job)
    for line in summarize_plan(plan, matrix.file.sharding):
        console.say(line)
    console.say(
        f"{console.count(len(plan.to_run), 'cell')} in {console.count(len(include), 'job')}"
    )
    return Exit.OK


def _event_and_base(torch: str) -> tuple[str, str | None]:
    """Return the event as the matrix names it, and the commit to compare with, if any."""
    event = require_variable("GITHUB_EVENT_NAME")
    if torch:  # a called workflow has its caller's event
        return "manual", None
    if event == "merge_group":  # a queue that rebases puts several commits on this one
        return "pull_request", actions.event_payload()["merge_group"]["base_sha"]
    if event == "pull_request":  # the tested merge's first parent; the event's base can lag
        return event, "HEAD^1"
    return event if event in load.EVENTS else "manual", None


def _cache_key_step(_arguments: argparse.Namespace) -> Exit:
    """Output the compile cache's path, and a key for this machine's processor and compiler."""
    try:
        compiler = machine.describe_compiler(dict(os.environ))
    except SetupError:
        compiler = None  # a cell that needs one will say so
    actions.set_output("path", str(cache.root() / "compiled"))
    actions.set_output("machine", files.digest(machine.describe_processor(), compiler))
    return Exit.OK


def _check_step(arguments: argparse.Namespace) -> Exit:
    """Judge the reports against the plan, and write the page, the summary and annotations."""
    artifacts = Artifacts(arguments.folder)
    artifacts.plan = artifacts.read_plan(arguments.folder / "plan" / "plan.json")
    history = History(arguments.folder / "history")
    run = with_repeats(artifacts.merged_run, artifacts.plan, history)
    judgement = judge(run, plan=artifacts.plan, trunk_runs=history.runs)
    html = page(judgement, run, history.recent(run.cells))
    files.replace(arguments.folder / "page" / "compileci.html", html.encode())
    actions.add_summary(comment(judgement))
    output.emit(terminal.summary(judgement) + actions.error_commands(judgement))
    return judgement.exit_code


def _hunt_step(arguments: argparse.Namespace) -> Exit:
    """Run the nightly hunt. A finding does not fail the job, but an incomplete hunt does."""
    matrix, out = load.load(arguments.matrix), arguments.folder / "hunt"
    request = Request(project=Project.from_matrix(matrix), out=out, fallback=False)
    found = Hunt.next_in_folder(arguments.folder / "history", seed=None)
    specs = make_shard_specs(request, matrix.hunt_cells)
    hunt(request, specs, found, 60 * matrix.file.hunt.minutes, arguments.invocation.stop)
    actions.add_summary(hunt_text.section(found, None))
    return Exit.INCOMPLETE if found.problems else Exit.OK


_STEPS = {
    "plan": _plan_step,
    "cache-key": _cache_key_step,
    "check": _check_step,
    "hunt": _hunt_step,
}
