"""`compileci keep`: turn a hunt's finding into a test."""

from __future__ import annotations

import argparse
from pathlib import Path

from compileci.cli import options
from compileci.common import console, files
from compileci.common.errors import Exit, UsageError
from compileci.matrix import load
from compileci.project.project import Project
from compileci.tools.hunt.findings import AS_TESTS


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("script", type=Path, metavar="SCRIPT", help="that of a finding, where the hunt has put it")
    options.add_matrix(parser)
    add("--suite", type=Path, metavar="PATH", help="the folder for the test")


def execute(arguments: argparse.Namespace) -> Exit:
    folder = arguments.script.parent
    test = (folder if folder.name == AS_TESTS else folder / AS_TESTS) / arguments.script.name
    if test.suffix != ".py" or not test.is_file():
        raise UsageError(f"{arguments.script} is not the script of a finding in a hunt's folder")
    target = _choose_folder(arguments) / f"test_{test.name}"
    sources = {each: target.with_suffix(each.suffix) for each in (test, test.with_suffix(".pt"))}
    copies = {source: copy for source, copy in sources.items() if source.exists()}
    if existing := next(filter(Path.exists, copies.values()), None):
        raise UsageError(f"{existing} is there already")
    for source, copy in copies.items():
        files.replace(copy, source.read_bytes())
        console.say(f"wrote {copy}")
    console.say(
        "It fails until the fault is fixed. Run it, and `compileci accept` lists it as known."
    )
    return Exit.OK


def _choose_folder(arguments: argparse.Namespace) -> Path:
    """Return the folder for the new test: that of --suite, or else a suite of the matrix.

    A suite with `compile` patterns is the last choice, since it also runs without compileci.
    """
    if arguments.suite:
        if not arguments.suite.is_dir():
            raise UsageError(f"--suite: {arguments.suite} is not a folder")
        return Path(arguments.suite)
    suites = [
        each
        for each in Project.from_matrix(load.load(arguments.matrix)).suites
        if each.path.is_dir()
    ]
    if not suites:
        raise UsageError("no suite of the matrix is a folder; name one with --suite")
    return min(suites, key=lambda suite: bool(suite.settings.compile)).path
