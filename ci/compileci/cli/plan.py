"""`compileci plan`."""

from __future__ import annotations

import argparse
from pathlib import Path

from compileci.cli import options
from compileci.common import console, files
from compileci.common.errors import Exit, UsageError
from compileci.matrix import load
from compileci.pipeline.planning import make_plan
from compileci.pipeline.request import Request
from compileci.project.project import Project
from compileci.results.history import History


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cells", nargs="*", metavar="CELL", help="names or globs, in place of the event's cells")
    add("--on", choices=load.EVENTS, default="pull_request", help="default: pull_request")
    options.add_matrix(parser)
    options.add_build(parser)
    options.add_history(
        parser, "trunk's history, for timings and the nightly that it last completed"
    )
    add("--against", metavar="REF", help="the base that every shard asks about its failures")
    add("--out", type=Path, metavar="FILE", help="default: stdout")


def execute(arguments: argparse.Namespace) -> Exit:
    matrix = load.load(arguments.matrix)
    cells = matrix.select(arguments.cells) if arguments.cells else matrix.on(arguments.on)
    if not cells:
        raise UsageError(f"{arguments.matrix} lists no cell under events.{arguments.on}")
    project = Project.of(matrix)
    request = Request(
        project=project,
        torch=arguments.torch,
        pins=dict(arguments.pins),
        history=History(arguments.history) if arguments.history else None,
        against=project.base(arguments.against) if arguments.against else None,
        fallback=not arguments.no_fallback,
    )
    plan = make_plan(request, arguments.on, cells)
    for cell in plan.cells:
        console.say(f"{cell.name}: {console.count(cell.shards, 'shard')}, {cell.build}")
    text = plan.model_dump_json(indent=1) + "\n"
    if arguments.out:
        files.replace(arguments.out, text.encode())
    else:
        options.emit(text)
    return Exit.OK
