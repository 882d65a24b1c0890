"""`compileci actions`: run a step of the workflow compile.yml.

The steps work in one folder. The workflow downloads artifacts into its `in`, and uploads `plan`,
`copy` and `out`.
"""

from __future__ import annotations

import argparse
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from compileci.adoption.destinations import choose_noxfile
from compileci.cli import options, output
from compileci.common import cache, console, files
from compileci.common.errors import CompileCIError, Exit, SetupError, UsageError
from compileci.github import actions, jobs
from compileci.github.artifacts import Artifacts
from compileci.github.client import require_variable
from compileci.github.history_ref import NOTICE, NOTICE_TEXT, RemoteHistory
from compileci.matrix import load
from compileci.pipeline.planning import current_day, make_plan, make_shard_specs
from compileci.pipeline.request import Request
from compileci.project.project import Project
from compileci.protocol import masking
from compileci.render import hunt as hunt_text
from compileci.render import terminal
from compileci.render.comment import comment
from compileci.render.page import page
from compileci.render.plan import summarize_plan
from compileci.results.folding import JOB_LOG
from compileci.results.history import History
from compileci.results.hunts import Hunt
from compileci.results.skipped_cells import with_repeats
from compileci.running import machine
from compileci.tools.hunt.hunting import hunt
from compileci.triage.classify_run import judge


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "step",
        choices=_STEPS,
        help="plan the run; name this job's compile cache; run a job of the plan; judge the run",
    )
    parser.add_argument("--folder", type=Path, help="to work in; default: $RUNNER_TEMP/run")
    options.add_matrix(parser)


def execute(arguments: argparse.Namespace) -> Exit:
    folder = arguments.folder or Path(require_variable("RUNNER_TEMP"), "run")
    return _STEPS[arguments.step](folder.absolute(), arguments)


def _plan_step(folder: Path, arguments: argparse.Namespace) -> Exit:
    """Write the plan and its copy of history, or else a log that says why there is none."""
    tag = f"compileci-{secrets.token_hex(6)}"  # sets the artifacts apart from those of other calls
    actions.set_output("tag", tag)
    try:
        include = _write_plan(folder, load.load(arguments.matrix))
    except CompileCIError as error:
        log = masking.mask(f"error: {error}\n{getattr(error, 'log', '')}")
        files.replace(folder / "plan" / "reports" / JOB_LOG, log.encode())
        raise
    for job in include:
        job["artifact"] = f"hunt-{tag}" if job["name"] == jobs.HUNT else f"report-{tag}-{job['id']}"
    if include:  # GitHub takes an empty matrix for an error
        actions.set_output("jobs", {"include": include})
    return Exit.OK


def _write_plan(folder: Path, matrix: load.Matrix) -> list[dict[str, Any]]:
    """Resolve the builds and split the work, and return the jobs as `matrix.include`."""
    inputs = json.loads(os.environ.get("COMPILECI_INPUTS") or "{}") or {}
    project = Project.from_matrix(matrix)
    event, base = _event_and_base(is_manual=any(inputs.values()))
    day = current_day(matrix, event, actions.cron_time_of_day())
    listed = matrix.cells_for("pull_request" if event == "manual" else day or event)
    with_runner = {cell.name for cell in matrix.cells if matrix.file.devices[cell.device].runners}
    cells = [cell for cell in listed if cell.name in with_runner]
    if not cells:
        lack = "no cell with a runner" if listed else "no cell"
        raise UsageError(f"{matrix.path.name} has {lack} under `events` for {day or 'this event'}")
    remote = RemoteHistory.from_environment(folder / "copy" / "history", inputs.get("repository"))
    remote.fetch()
    request = Request(
        project=project,
        torch=inputs.get("torch") or None,
        history=remote.history,
        against=project.resolve_base(base) if base else None,
        fallback=False,
    )
    # Whoever presses "Re-run all jobs" wants the tests to run.
    is_first_attempt = os.environ.get("GITHUB_RUN_ATTEMPT", "1") == "1"
    plan = make_plan(request, event, cells, day=day, may_skip=is_first_attempt)
    other_nights = [other for other in plan.other_nights if other.name in with_runner]
    plan = plan.model_copy(update={"other_nights": other_nights})
    plan, include = jobs.fit_to_job_limit(plan, matrix)
    hunt_job = jobs.hunt_job(matrix) if event == "schedule" else None
    files.replace(folder / "plan" / "plan.json", plan.model_dump_json().encode())
    # The folder becomes an artifact, in which the shards need only the planned cells.
    for unused in {".git", *remote.history.cells()} - {cell.name for cell in plan.cells}:
        shutil.rmtree(remote.folder / unused)
    files.replace(remote.folder / NOTICE, NOTICE_TEXT)
    for line in summarize_plan(plan, matrix.file.sharding):
        console.say(line)
    console.say(
        f"{console.count(len(plan.to_run), 'cell')} in {console.count(len(include), 'job')}"
    )
    return [*include, *filter(None, [hunt_job])]


def _event_and_base(*, is_manual: bool) -> tuple[str, str | None]:
    """Return the event as the matrix names it, and the commit to compare with, if any."""
    event = require_variable("GITHUB_EVENT_NAME")
    if is_manual:  # a called workflow has its caller's event
        return "manual", None
    if event == "merge_group":  # a queue that rebases puts several commits on this one
        return "pull_request", actions.event_payload()["merge_group"]["base_sha"]
    if event == "pull_request":  # the tested merge's first parent; the event's base can lag
        return event, "HEAD^1"
    return event if event in load.EVENTS else "manual", None


def _read_own_job() -> dict[str, Any]:
    """Return this job's entry in `matrix.include`."""
    return dict(json.loads(require_variable("COMPILECI_MATRIX_ENTRY")))


def _cache_key_step(_folder: Path, _arguments: argparse.Namespace) -> Exit:
    """Output the compile cache's path, its key, and the beginnings of the keys that will also do.

    A saved cache never changes, so each week has its own.
    """
    try:
        compiler = machine.describe_compiler(dict(os.environ))
    except SetupError:
        compiler = None  # a cell that needs one will say so
    job = _read_own_job()
    of_the_build = (
        f"compiled-{files.digest(machine.describe_processor(), compiler)}-{job.get('build')}-"
    )
    of_the_job = f"{of_the_build}{job['name']}-week-"
    actions.set_output("path", str(cache.root() / "compiled"))
    actions.set_output("key", of_the_job + time.strftime("%G-%V", time.gmtime()))
    actions.set_output("older", f"{of_the_job}\n{of_the_build}")
    return Exit.OK


def _shard_step(folder: Path, arguments: argparse.Namespace) -> Exit:
    """Become the nox that runs this job's sessions, with a copy of its output among the reports."""
    job, given = _read_own_job(), folder / "in"
    if job["name"] == jobs.HUNT:
        return _hunt(given / "history", folder / "out", arguments)
    # The reports of all jobs and attempts are downloaded into one folder.
    out = folder / "out" / "reports" / f"{job['id']}-{os.environ.get('GITHUB_RUN_ATTEMPT', '1')}"
    out.mkdir(parents=True, exist_ok=True)
    root = arguments.matrix.absolute().parent
    command = [sys.executable, "-m", "nox", f"--noxfile={root / choose_noxfile(root)}", "--"]
    command += ["--no-fallback", "--shard", job["shard"], "--deadline", str(job["deadline"])]
    command += [f"--plan={given / 'plan.json'}", f"--history={given / 'history'}", f"--out={out}"]
    tee = subprocess.Popen(["tee", "-i", out / JOB_LOG], stdin=subprocess.PIPE)
    assert tee.stdin
    for stream in (1, 2):
        os.dup2(tee.stdin.fileno(), stream)
    env = os.environ | {"NOXSESSION": job["sessions"], "COMPILECI_JOB": job["name"]}
    return os.execve(sys.executable, command, env)


def _hunt(history: Path, out: Path, arguments: argparse.Namespace) -> Exit:
    """Run the nightly hunt. A finding does not fail the job, but an incomplete hunt does."""
    matrix = load.load(arguments.matrix)
    request = Request(project=Project.from_matrix(matrix), out=out, fallback=False)
    found = Hunt.next_in_folder(history, seed=None)
    specs = make_shard_specs(request, matrix.hunt_cells)
    hunt(request, specs, found, 60 * matrix.file.hunt.minutes, arguments.invocation.stop)
    actions.add_summary(hunt_text.section(found, None))
    return Exit.INCOMPLETE if found.problems else Exit.OK


def _check_step(folder: Path, _arguments: argparse.Namespace) -> Exit:
    """Judge the reports against the plan, and write the page, the summary and annotations."""
    artifacts = Artifacts(folder / "in")
    artifacts.plan = artifacts.read_plan(artifacts.folder / "plan.json")
    history = History(artifacts.folder / "history")
    run = with_repeats(artifacts.merged_run, artifacts.plan, history)
    judgement = judge(run, plan=artifacts.plan, trunk_runs=history.runs)
    html = page(judgement, run, history.recent(run.cells))
    files.replace(folder / "out" / "compileci.html", html.encode())
    actions.add_summary(comment(judgement))
    output.emit(terminal.summary(judgement) + actions.error_commands(judgement))
    return judgement.exit_code


_STEPS = {
    "plan": _plan_step,
    "cache-key": _cache_key_step,
    "shard": _shard_step,
    "check": _check_step,
}
