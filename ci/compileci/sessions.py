"""Register a nox session for every cell of a matrix."""

from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Callable
from pathlib import Path

import nox

from compileci.cli.invocation import Invocation
from compileci.cli.main import main
from compileci.common import console, pytest_args
from compileci.common.errors import Exit, UsageError
from compileci.matrix import load


def register(matrix_file: Path) -> None:
    """Register a session for each cell, and one called `report`.

    Call this from a noxfile. None of the sessions runs by default.
    """
    try:
        matrix = load.load(matrix_file)
    except UsageError as error:
        console.say(f"error: {error}")
        sys.exit(error.exit_code)
    invocation = Invocation()
    events = matrix.events
    for cell in matrix.cells:
        tags = [*cell.tags, *(event for event, cells in events.items() if cell in cells)]
        function = _make_cell_session(matrix.path, cell.name, invocation)
        function.__doc__ = cell.description
        nox.session(name=cell.name, python=False, default=False, tags=tags)(function)

    @nox.session(python=False, default=False)
    def report(session: nox.Session) -> None:
        """Merge the reports into verdicts; takes the arguments of `compileci report`."""
        given = session.posargs
        has_folder = given and not given[0].startswith("-")
        _run_command(
            session, ["report", *(given if has_folder else ["reports", *given])], invocation
        )


def _make_cell_session(
    matrix_file: Path, cell: str, invocation: Invocation
) -> Callable[[nox.Session], None]:
    def run_cell(session: nox.Session) -> None:
        for_compileci, for_pytest = split_arguments(session.posargs)
        _run_command(
            session,
            ["run", cell, f"--matrix={matrix_file}", *for_compileci, "--", *for_pytest],
            invocation,
        )

    return run_cell


def split_arguments(given: list[str]) -> tuple[list[str], list[str]]:
    """Split a session's arguments into those of `compileci run` and those of pytest.

    Everything after a second `--` is pytest's.
    """
    from compileci.cli.run import configure  # listing sessions does not need the runner

    parser = argparse.ArgumentParser(add_help=False)
    configure(parser)
    takes_value = {
        name: action.nargs != 0 for action in parser._actions for name in action.option_strings
    }
    separator = given.index("--") if "--" in given else len(given)
    arguments = pytest_args.parse(given[:separator], more_options=takes_value)
    for_compileci = pytest_args.to_words(each for each in arguments if each.option in takes_value)
    for_pytest = pytest_args.to_words(each for each in arguments if each.option not in takes_value)
    return for_compileci, [*for_pytest, *given[separator + 1 :]]


def _run_command(session: nox.Session, arguments: list[str], invocation: Invocation) -> None:
    """Run a command of compileci, and fail the session unless it succeeds."""
    # nox shows every library's log, and urllib3's has eight lines for an unreachable index.
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    # In nox's own process: it would kill a child half a second after Ctrl-C, report or not,
    # and the sessions of one call must resolve each label only once.
    code = main(arguments, invocation)
    if invocation.stop.signals:
        raise KeyboardInterrupt
    if code != Exit.OK:
        session.error(f"compileci exited with {code} ({Exit(code).name.lower()})")
