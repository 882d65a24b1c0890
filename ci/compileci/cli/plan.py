"""`compileci plan`: pin the cells, builds and shards of a run."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from compileci.cli import options, output
from compileci.common import console, files
from compileci.common.errors import Exit, UsageError
from compileci.matrix import load
from compileci.pipeline.planning import current_day, make_plan
from compileci.pipeline.request import Request
from compileci.project.project import Project
from compileci.render.plan import summarize_plan
from compileci.results.history import History
from compileci.results.plan import Plan


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cells", nargs="*", metavar="CELL", help="names or globs, in place of the event's cells")
    add(
        "--on",
        choices=load.EVENTS,
        default="pull_request",
        help="the event to plan for; default: pull_request",
    )
    add("--day", choices=load.DAYS, help="with --on schedule; default: today in UTC")
    add("--no-skip", action="store_true", help="run scheduled cells even if nothing has changed")
    options.add_matrix(parser)
    options.add_build(parser)
    options.add_history(
        parser, "trunk's history, for timings and the nightly that it last completed"
    )
    add("--against", metavar="REF", help="the base commit, on which each shard reruns its failures")
    add(
        "--shards",
        type=options.small_count,
        metavar="N",
        help="split each cell into N shards; default: as the matrix says",
    )
    add("--out", type=Path, metavar="FILE", help="for the plan; default: stdout")


def execute(arguments: argparse.Namespace) -> Exit:
    matrix = load.load(arguments.matrix)
    if arguments.day and arguments.on != "schedule":
        raise UsageError("--day goes with --on schedule")
    day = arguments.day or current_day(matrix, arguments.on)
    cells = (
        matrix.select(arguments.cells) if arguments.cells else matrix.cells_for(day or arguments.on)
    )
    if not cells:
        keys = " or ".join(f"events.{key}" for key in (arguments.on, day) if key)
        raise UsageError(f"{arguments.matrix} lists no cell under {keys}")
    project = Project.from_matrix(matrix)
    request = Request(
        project=project,
        torch=arguments.torch,
        pins=dict(arguments.pins),
        history=History(arguments.history) if arguments.history else None,
        against=project.resolve_base(arguments.against) if arguments.against else None,
        fallback=not arguments.no_fallback,
    )
    may_skip = not arguments.no_skip
    plan = make_plan(
        request, arguments.on, cells, day=day, shards=arguments.shards, may_skip=may_skip
    )
    for line in summarize_plan(plan, matrix.file.sharding):
        console.say(line)
    text = plan.model_dump_json(indent=1) + "\n"
    if arguments.out:
        files.replace(arguments.out, text.encode())
    else:
        output.emit(text)
    _show_commands(plan, arguments)
    return Exit.OK


def _show_commands(plan: Plan, arguments: argparse.Namespace) -> None:
    """Print the commands that run a plan: on stdout, one a line, unless the plan is there."""

    def show(*words: str) -> None:
        line = shlex.join(["compileci", *words])
        if arguments.out:
            output.emit_lines([line])
        else:
            console.say(line)

    file_options = [f"--plan={arguments.out or 'plan.json'}"]
    if arguments.history:
        file_options.append(f"--history={arguments.history}")
    if arguments.matrix != Path("matrix.yaml"):
        file_options.append(f"--matrix={arguments.matrix}")
    if not arguments.out:
        console.say("Save the plan as plan.json.")
    if plan.to_run:
        console.say("Run each of these, on any machine that has this commit and the plan:")
    for cell in plan.to_run:
        for shard in range(1, cell.shards + 1):
            show("run", cell.name, f"--shard={shard}/{cell.shards}", *file_options)
    if plan.to_run:
        console.say("Then copy their `reports` folders into one, and get the verdict:")
    else:
        console.say("Nothing needs to run. This repeats the last verdict:")
    show("report", "reports", *file_options)
