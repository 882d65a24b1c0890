"""Register a nox session for every cell of a matrix."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import nox

from compileci.cli.main import main
from compileci.common import console
from compileci.common.errors import Exit, UsageError
from compileci.matrix import load
from compileci.running.stop import STOP


def register(matrix_file: Path) -> None:
    """Call this from a noxfile. None of the sessions runs by default."""
    try:
        matrix = load.load(matrix_file)
    except UsageError as error:
        console.say(f"error: {error}")
        sys.exit(error.exit_code)
    events = {event: set(matrix.on(event)) for event in load.EVENTS}
    for cell in matrix.cells:
        tags = [*cell.tags, *(event for event, cells in events.items() if cell in cells)]
        function = _cell_session(matrix.path, cell.name)
        function.__doc__ = cell.description
        nox.session(name=cell.name, python=False, default=False, tags=tags)(function)

    @nox.session(python=False, default=False)
    def report(session: nox.Session) -> None:
        """Fold the reports into verdicts; takes the arguments of `compileci report`."""
        given = session.posargs
        _run(session, ["report", *(given if given and given[0][0] != "-" else ["reports", *given])])


def _cell_session(matrix_file: Path, cell: str) -> Callable[[nox.Session], None]:
    def run_cell(session: nox.Session) -> None:
        ours, pytest_args = split_arguments(session.posargs)
        _run(session, ["run", cell, f"--matrix={matrix_file}", *ours, "--", *pytest_args])

    return run_cell


def split_arguments(given: list[str]) -> tuple[list[str], list[str]]:
    """Pick the options of `compileci run` out of pytest's. All after a second `--` is pytest's."""
    from compileci.cli.run import configure  # listing sessions does not need the runner

    parser = argparse.ArgumentParser(add_help=False)
    configure(parser)
    takes_value = {
        name: action.nargs != 0 for action in parser._actions for name in action.option_strings
    }
    ours: list[str] = []
    theirs: list[str] = []
    words = iter(given)
    for word in words:
        if word == "--":
            theirs.extend(words)
        elif word.partition("=")[0] in takes_value:
            ours += [word, next(words, "")] if takes_value.get(word) else [word]
        else:
            theirs.append(word)
    return ours, theirs


def _run(session: nox.Session, arguments: list[str]) -> None:
    # In nox's own process: it would kill a child half a second after Ctrl-C, report or not,
    # and the sessions of one call must resolve each label only once.
    code = main(arguments)
    if STOP.signals:
        raise KeyboardInterrupt
    if code != Exit.OK:
        session.error(f"compileci exited with {code} ({Exit(code).name.lower()})")
