"""`compileci record`: add a run of trunk to the history."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from compileci.cli import options, output
from compileci.common import console
from compileci.common.errors import Exit, UnreadableError
from compileci.results import history
from compileci.results.folding import read_run
from compileci.triage import standing


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "head", type=Path, metavar="HEAD", help="the folder of a trunk run's reports"
    )
    options.add_history(parser, "the history to add it to", required=True)
    parser.add_argument(
        "--keep",
        type=options.small_count,
        default=history.KEEP_RUNS,
        metavar="N",
        help=f"runs to keep of each cell; default: {history.KEEP_RUNS}",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    run = read_run(arguments.head)
    store = history.History(arguments.history)
    refusals = [problem.message for problem in run.problems]
    recorded = []
    for cell in run.cells.values():
        if reason := history.why_not_trunk(cell):
            refusals.append(f"{cell.name}: {reason}")
            continue
        root = arguments.head if arguments.head.is_dir() else arguments.head.parent
        try:
            outcome = "recorded" if standing.record(store, cell, root) else "already recorded"
        except UnreadableError as error:
            refusals.append(f"{cell.name}: {error}")
            continue
        recorded.append(cell.name)
        if cell.header and cell.is_narrowed:
            outcome += f", as a run of only some tests: {shlex.join(cell.header.selection)}"
        output.emit(f"{cell.name}: {outcome}\n")
    if recorded:
        history.remember(store, arguments.head)
        store.prune(arguments.keep, cells=recorded if refusals else None)
    for refusal in refusals:
        console.say(f"not recorded: {refusal}")
    return Exit.INCOMPLETE if refusals else Exit.OK
