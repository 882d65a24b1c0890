"""`compileci actions`: the steps of the workflow compile.yml."""

from __future__ import annotations

import argparse
import os
import shutil
from pathlib import Path

from compileci.cli import options
from compileci.common import cache, console, files
from compileci.common.errors import Exit, SetupError, UsageError
from compileci.github import actions, jobs
from compileci.github.artifacts import Artifacts
from compileci.github.branch import NOTICE, NOTICE_TEXT, Branch
from compileci.github.client import variable
from compileci.matrix import load
from compileci.pipeline.planning import make_plan
from compileci.pipeline.request import Request
from compileci.project.project import Project
from compileci.render import terminal
from compileci.render.comment import comment
from compileci.render.page import page
from compileci.results.history import History
from compileci.running import machine
from compileci.triage.classify_run import judge


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "step",
        choices=_STEPS,
        help="plan the run; name this machine's compile cache; judge the run",
    )
    add("--folder", type=Path, default=Path(), help="holds plan/, history/, reports/ and page/")
    add("--torch", default="", help="for a manual run: the torch to try")
    options.add_matrix(parser)


def execute(arguments: argparse.Namespace) -> Exit:
    return _STEPS[arguments.step](arguments)


def _plan(arguments: argparse.Namespace) -> Exit:
    matrix = load.load(arguments.matrix)
    project = Project.of(matrix)
    event = variable("GITHUB_EVENT_NAME")
    if arguments.torch or event not in load.EVENTS:  # a called workflow has its caller's event
        event = "manual"
    cells = matrix.on("pull_request" if event == "manual" else event)
    cells = [cell for cell in cells if matrix.file.devices[cell.device].runners]
    if not cells:
        raise UsageError(f"{arguments.matrix} has no cell with a runner for this event")
    branch = Branch.from_environment(arguments.folder / "history")
    branch.fetch()
    request = Request(
        project=project,
        torch=arguments.torch or None,
        history=branch.history,
        # The tested merge's first parent. The event's own base can lag behind it.
        against=project.base("HEAD^1") if event == "pull_request" else None,
        fallback=False,
    )
    plan, include = jobs.within_limit(make_plan(request, event, cells), matrix)
    files.replace(arguments.folder / "plan" / "plan.json", plan.model_dump_json().encode())
    for unused in {".git", *branch.history.cells()} - {cell.name for cell in plan.cells}:
        shutil.rmtree(branch.folder / unused)
    files.replace(branch.folder / NOTICE, NOTICE_TEXT)
    actions.set_output("matrix", {"include": include})
    console.say(f"{console.count(len(plan.cells), 'cell')} in {console.count(len(include), 'job')}")
    return Exit.OK


def _cache_key(_arguments: argparse.Namespace) -> Exit:
    try:
        compiler = machine.compiler(dict(os.environ))
    except SetupError:
        compiler = None  # a cell that needs one will say so
    actions.set_output("path", str(cache.root() / "compiled"))
    actions.set_output("machine", files.digest(machine.processor(), compiler))
    return Exit.OK


def _check(arguments: argparse.Namespace) -> Exit:
    artifacts = Artifacts(arguments.folder)
    artifacts.plan = artifacts.read_plan(arguments.folder / "plan" / "plan.json")
    history = History(arguments.folder / "history")
    judgement = judge(artifacts.folded, plan=artifacts.plan, trunk_runs=history.runs)
    html = page(judgement, artifacts.folded, history.recent(artifacts.folded.cells))
    files.replace(arguments.folder / "page" / "compileci.html", html.encode())
    actions.add_summary(comment(judgement))
    options.emit(terminal.summary(judgement) + actions.error_commands(judgement))
    return judgement.exit_code


_STEPS = {"plan": _plan, "cache-key": _cache_key, "check": _check}
