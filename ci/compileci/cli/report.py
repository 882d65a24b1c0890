"""`compileci report`: merge a run's reports, and give each failure a verdict."""

from __future__ import annotations

import argparse
import gc
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from compileci.cli import options, output
from compileci.common import console
from compileci.common.errors import Exit
from compileci.matrix import load
from compileci.render import comment, data, terminal
from compileci.render.page import page
from compileci.results.folding import read_run
from compileci.results.history import History
from compileci.results.plan import Plan
from compileci.results.skipped_cells import with_repeats
from compileci.triage.classify_run import judge
from compileci.triage.model import Judgement

FORMATS: dict[str, Callable[[Judgement], str]] = {
    "terminal": terminal.summary,
    "markdown": comment.comment,
    "json": data.as_json,
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("head", type=Path, metavar="HEAD", help="the folder of this run's reports, or one report")
    add("--base", type=Path, metavar="BASE", help="the same for the base commit")
    add(
        "--plan", type=Path, metavar="FILE", help="check that every shard of this plan has reported"
    )
    options.add_history(parser, "trunk's history, as evidence")
    add("--trunk", action="store_true", help="judge it as trunk, where old failures block too")
    add("--pending", action="store_true", help="show shards without a report as still running")
    add("--matrix", type=Path, metavar="FILE", help="take log_rules from this file as well")
    add(
        "--format",
        choices=[*FORMATS, "html"],
        default="terminal",
        help="the form of the output; default: terminal",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    plan = Plan.read(arguments.plan) if arguments.plan else None
    rules = load.load(arguments.matrix).file.log_rules if arguments.matrix else []
    history = History(arguments.history) if arguments.history else None
    if history and not history.folder.is_dir():
        console.say(f"warning: there is no history in {history.folder}")
    gc.disable()  # reports make millions of objects and no cycles
    try:
        head = with_repeats(read_run(arguments.head, plan), plan, history)
        base = read_run(arguments.base) if arguments.base else None
        judgement = judge(
            head,
            base,
            plan=plan,
            trunk_runs=history.runs if history else None,
            trunk=arguments.trunk,
            pending=arguments.pending,
            log_rules=rules,
        )
    finally:
        gc.enable()
    if arguments.format == "html":
        earlier = history.recent(head.cells) if history else ()
        output.emit(page(judgement, head, chain(earlier, base.cells.values() if base else ())))
    else:
        output.emit(FORMATS[arguments.format](judgement))
    return judgement.exit_code
