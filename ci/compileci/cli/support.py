"""`compileci support`: print the table of what works compiled or exported."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from pathlib import Path

from compileci.cli import output
from compileci.common import console, wildcard
from compileci.common.errors import Exit, UsageError
from compileci.project.git import Checkout
from compileci.render.support import FORMATS, REPOSITORY
from compileci.results.cell_run import RunFacts
from compileci.results.folding import read_run
from compileci.results.history import History
from compileci.triage import support


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("head", type=Path, metavar="HEAD", help="the folder of a run's reports, or of a history")
    add(
        "--format",
        choices=FORMATS,
        default="markdown",
        help="the form of the output; default: markdown",
    )
    add(
        "--cell",
        action="append",
        metavar="CELL",
        help="show only this cell, or those that a pattern with * matches; may be repeated",
    )
    add(
        "--repository",
        type=_repository,
        metavar="URL",
        help="the repository's web address, for links to lines; default: that of git's origin",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    runs, problems = _find_runs(arguments.head)
    if not runs:
        raise UsageError("; ".join(problems))
    table, left_out = support.make_table(_choose_cells(runs, arguments.cell))
    problems += left_out
    problems += [f"{each.cell} is incomplete" for each in table.columns if not each.is_complete]
    for problem in problems:
        console.say(f"warning: {problem}")
    if not table.subjects:
        raise UsageError(
            f"the reports in {arguments.head} name no function; a suite needs `compile` patterns, "
            "or tests that use `compile_check`"
        )
    output.emit(FORMATS[arguments.format](table, arguments.repository or _find_repository(table)))
    return Exit.INCOMPLETE if problems else Exit.OK


def _repository(text: str) -> str:
    url = text.strip().rstrip("/").removesuffix(".git")
    if not REPOSITORY.fullmatch(url):
        raise argparse.ArgumentTypeError("expected an address such as https://github.com/org/lib")
    return url


def _find_runs(folder: Path) -> tuple[dict[str, Iterable[RunFacts]], list[str]]:
    """Return each cell's runs, newest first, and what could not be read."""
    if (history := History(folder)).cells():
        return support.runs_in_history(history), []
    run = read_run(folder)
    runs: dict[str, Iterable[RunFacts]] = {
        name: [cell, *(each for each in run.earlier if each.name == name)]
        for name, cell in run.cells.items()
    }
    return runs, [problem.message for problem in run.problems]


def _choose_cells(
    runs: dict[str, Iterable[RunFacts]], patterns: list[str] | None
) -> dict[str, Iterable[RunFacts]]:
    chosen = {} if patterns else runs
    for pattern in patterns or ():
        if not (matched := {name: runs[name] for name in runs if wildcard.matches(pattern, name)}):
            raise UsageError(f"no cell matches '{pattern}'; there are: {', '.join(runs)}")
        chosen |= matched
    return chosen


def _find_repository(table: support.Table) -> str | None:
    """Return the address of the checkout that we are in, if it has the commits that have run."""
    checkout = Checkout.discover(Path.cwd())
    commits = {column.header.commit for column in table.columns}
    if not (checkout and all(commit and checkout.commit(commit) for commit in commits)):
        return None
    url = checkout.web_address()
    return url if url and REPOSITORY.fullmatch(url) else None
