"""`compileci trend`: show failing tests build after build."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

from compileci.cli import options, output
from compileci.common import console
from compileci.common.errors import Exit, UsageError
from compileci.render import trend as render
from compileci.results.cell_run import RunFacts
from compileci.results.folding import read_run
from compileci.results.history import History
from compileci.triage.trend import trends

FORMATS = {"terminal": render.as_terminal, "markdown": render.as_markdown, "json": render.as_json}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="*", type=Path, metavar="RUN", help="folders of reports, one for each run")
    options.add_history(parser, "trunk's history")
    add("--builds", type=options.small_count, default=5, metavar="N", help="columns; default: 5")
    add(
        "--format",
        choices=FORMATS,
        default="terminal",
        help="the form of the output; default: terminal",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    problems: list[str] = []

    def cell_runs() -> Iterator[RunFacts]:
        if arguments.history:
            history = History(arguments.history)
            yield from (run for cell in history.cells() for run in history.runs(cell))
        for run in map(read_run, arguments.runs):
            problems.extend(problem.message for problem in run.problems)
            yield from run.cells.values()

    tables = trends(cell_runs(), arguments.builds)
    for problem in problems:
        console.say(f"warning: {problem}")
    if not tables:
        raise UsageError(
            "no run with a recorded build was found; pass --history DIR or report folders"
        )
    output.emit(FORMATS[arguments.format](tables))
    return Exit.INCOMPLETE if problems else Exit.OK
